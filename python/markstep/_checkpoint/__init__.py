"""Saves device tensors to files that load on a machine without markstep."""
