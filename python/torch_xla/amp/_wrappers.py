"""PyTorch's autocast and gradient scaler, with PyTorch/XLA's arguments."""

import torch


class autocast(torch.autocast):  # noqa: N801
    """`torch.autocast` for a device, in bfloat16 unless told otherwise."""

    def __init__(
        self,
        device: torch.device | str,
        enabled: bool = True,
        dtype: torch.dtype | None = None,
        cache_enabled: bool = True,
    ) -> None:
        super().__init__(torch.device(device).type, dtype or torch.bfloat16, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):
    """`torch.amp.GradScaler` for the device. `use_zero_grad` is accepted and has no effect."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        use_zero_grad: bool = False,
    ) -> None:
        super().__init__("xla", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
