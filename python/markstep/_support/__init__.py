"""Helpers that need neither PyTorch nor the engine, so that the command line loads quickly."""
