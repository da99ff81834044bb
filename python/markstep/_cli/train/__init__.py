"""`markstep train`: its flags, and the checks that run before PyTorch is imported."""
