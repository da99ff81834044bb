"""Loaders that move batches to the devices and end the steps."""
