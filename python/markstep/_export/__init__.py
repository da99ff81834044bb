"""Exports a model as StableHLO, which JAX and other OpenXLA tools can run."""
