"""The precision that a script allows for matrix products."""

import logging

from markstep._runtime.precision import get_precision as get_mat_mul_precision
from markstep._runtime.precision import set_precision

__all__ = ["get_mat_mul_precision", "set_mat_mul_precision"]

logger = logging.getLogger(__name__)

_WARNING_MESSAGE = "Float32 matrix products are computed in float32 at every mat_mul_precision."


def set_mat_mul_precision(precision: str) -> None:
    """Takes `'default'`, `'high'` or `'highest'`, which turns Winograd's convolution off.

    Float32 stays float32 at all three. It holds for the ops that are called from then on.
    """
    set_precision(precision)
    logger.warning(_WARNING_MESSAGE)
