"""Hands a CPU's large matrix products to oneDNN while a network trains.

PyTorch's default, MKL, runs them at half the speed on AMD's processors. The one switch for oneDNN also allows it to round
to bfloat16, which it does on some processors. So the switch is set only where a trial product comes out in full float32.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from statistics import fmean

import torch
from torch import nn

from polytask.nn.layers import BatchedLinear

LARGE_PRODUCT = 2_000_000  # multiplications, below which oneDNN takes longer to start than it saves


def fastest_products(network: nn.Module, rows: int, device: torch.device) -> AbstractContextManager[None]:
    """Returns the context in which to train a network on steps of so many rows."""
    layers = [layer for layer in network.modules() if isinstance(layer, BatchedLinear | nn.Linear)]
    are_large = layers and rows * fmean(layer.weight.numel() for layer in layers) >= LARGE_PRODUCT
    return _through_onednn() if device.type == "cpu" and are_large and _onednn_is_exact() else nullcontext()


@contextmanager
def _through_onednn() -> Iterator[None]:
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


@cache
def _onednn_is_exact() -> bool:
    """Multiplies by the identity, which changes numbers only if it rounds them."""
    numbers = torch.linspace(1, 2, 256 * 1024).view(256, -1)
    with _through_onednn():
        return torch.equal(torch.eye(256) @ numbers, numbers)
