"""Readers of data sets. They do not import PyTorch, and never run code from the data."""
