"""Devices, steps, step closures, random state, memory and metrics, on top of the engine."""
