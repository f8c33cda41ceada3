"""Computes one matrix product for all the layers that read the encoder's output.

That input is the widest, and its gradient would otherwise be written out once per expert block and gate.
The parts need not know: a layer that is handed the very tensor returns its rows of the joint product.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from polytask.nn.layers import BatchedLinear


@torch.no_grad()
def readers(module: nn.Module, x: Tensor) -> list[BatchedLinear]:
    """Finds the layers of `module` that take `x` itself, by a trial pass. Returns none if there is nothing to join.

    A layer with far more outputs than inputs stays apart, since joining its gradient would cost more than it saves.
    """
    found: dict[BatchedLinear, None] = {}

    def note(layer: BatchedLinear, inputs: tuple[Tensor]) -> None:
        if inputs[0] is x and layer.bias.numel() <= 2 * x.shape[1]:
            found[layer] = None

    hooks = [layer.register_forward_pre_hook(note) for layer in module.modules() if isinstance(layer, BatchedLinear)]
    module.eval()(x)
    module.train()
    for hook in hooks:
        hook.remove()
    return list(found) if len(found) > 1 and len(x) == 1 else []


@contextmanager
def joined(layers: Sequence[BatchedLinear], x: Tensor) -> Iterator[None]:
    if layers:
        weight = torch.cat([layer.weight.flatten(0, 1) for layer in layers])
        bias = torch.cat([layer.bias.flatten() for layer in layers])
        products = torch.addmm(bias.unsqueeze(1), weight, x.squeeze(0)).split([layer.bias.numel() for layer in layers])
        for layer, product in zip(layers, products, strict=True):
            layer.known[:] = [(x, product)]
    try:
        yield
    finally:
        for layer in layers:
            layer.known.clear()
