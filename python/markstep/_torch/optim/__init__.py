"""Hooks into `torch.optim`, which keep an optimizer's state consistent with its parameters."""
