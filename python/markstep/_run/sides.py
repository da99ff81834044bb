"""Tells where a tensor really is, whatever the script is shown."""

from collections.abc import Callable

import torch

is_on_device: Callable[[torch.Tensor], bool] = vars(torch._C.TensorBase)["is_xla"].__get__
