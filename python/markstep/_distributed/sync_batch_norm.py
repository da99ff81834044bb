"""Batch norm whose statistics cover the batches of all replicas."""

import torch
from torch import Tensor, nn

from markstep._distributed import replicas
from markstep._distributed.differentiable import sum_over_replicas


class SyncBatchNorm(nn.Module):
    """Batch norm with the statistics of all replicas' batches."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features))

    def forward(self, batch: Tensor) -> Tensor:
        if batch.dim() < 2 or batch.size(1) != self.num_features:
            raise ValueError(
                f"expected {self.num_features} features along dimension 1, "
                f"but got shape {list(batch.shape)}"
            )
        features_last = batch.movedim(1, -1)
        mean, variance = self.running_mean, self.running_var
        if self.training:
            mean, variance, count = self._statistics(features_last.reshape(-1, self.num_features))
            self._track(mean, variance, count)
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return ((features_last - mean) * scale + self.bias).movedim(-1, 1).to(batch.dtype)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"

    def _statistics(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the mean, the biased variance and the number of all replicas' rows."""
        if len(rows) == 1 and replicas.world_size() == 1:
            raise ValueError("Expected more than 1 value per channel when training")
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        totals = sum_over_replicas(torch.cat([rows.sum(0), rows.new_full((1,), len(rows))]))
        count = totals[-1].detach()
        mean = totals[:-1] / count.clamp(min=1)
        return mean, sum_over_replicas((rows - mean).square().sum(0)) / count.clamp(min=1), count

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor, count: Tensor) -> None:
        # Fewer than two rows say nothing of the variance, so they change no running value.
        weight = (count > 1).to(mean.dtype) * self.momentum
        unbiased = variance * count / (count - 1).clamp(min=1)
        for running, new in ((self.running_mean, mean), (self.running_var, unbiased)):
            running.copy_(running.to(new.dtype).lerp(new, weight))
