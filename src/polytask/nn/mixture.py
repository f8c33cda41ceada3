"""Computes the gated sum of experts that every expert model is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from polytask.nn.base import EXPERTS, GATES, Expert

LARGE_TERM = 65_536  # numbers in one expert's term, from which memory traffic costs more than a Python loop


class Mixture(nn.Module):
    """Holds `count` gates, each of which takes sum_i g_i(x) f_i over the experts that it is shown.

    In training, gate dropout (Zhao et al. 2019, "Recommending what video to watch next") zeroes each
    weight with probability `dropout` and renormalises. A row that would lose every expert loses none.
    """

    def __init__(self, count: int, width: int, experts: int, gate: str, dropout: float) -> None:
        super().__init__()
        self.gate = GATES[gate](count, width, experts)
        self.dropout = dropout
        self.last_weights: Tensor | None = None  # [count, E, B] of the latest training pass, for the logs

    def forward(self, x: Tensor, *experts: Tensor) -> Tensor:
        """Mixes the experts. x is [1 or count, D, B], and each block of `experts` [1 or count, its experts, H, B]."""
        weights = self.gate(x)
        if self.training:
            self.last_weights = weights.detach()
            if self.dropout:
                weights = self._drop(weights)
            if (
                x.is_cpu
                and not torch.compiler.is_compiling()
                and weights[:, 0].numel() * experts[0].shape[2] >= LARGE_TERM
            ):
                return _TermByTerm.apply(weights, *experts)
        blocks = weights.unsqueeze(2).split([block.shape[1] for block in experts], 1)
        first, *rest = (_weighted_sum(weight, block) for weight, block in zip(blocks, experts, strict=True))
        return sum(rest, first)

    def _drop(self, weights: Tensor) -> Tensor:
        kept = weights * (torch.rand_like(weights) >= self.dropout)
        kept = torch.where(kept.sum(1, keepdim=True) > 1e-6, kept, weights)
        return kept / kept.sum(1, keepdim=True)


def _weighted_sum(weights: Tensor, experts: Tensor) -> Tensor:
    terms = weights * experts
    return terms.squeeze(1) if terms.shape[1] == 1 else terms.sum(1)


class _TermByTerm(torch.autograd.Function):
    """Computes the same sum and its gradient without holding all terms, which would overflow the CPU's cache."""

    @staticmethod
    def forward(context: Any, weights: Tensor, *experts: Tensor) -> Tensor:
        context.save_for_backward(weights, *experts)
        return _sum_of_products(weights.split(1, 1), [expert for block in experts for expert in block.unbind(1)])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        weights, *experts = context.saved_tensors
        scratch = None if torch.is_grad_enabled() else torch.empty_like(gradient)
        each_expert = (expert for block in experts for expert in block.unbind(1))
        for_weights = torch.stack([torch.mul(gradient, expert, out=scratch).sum(1) for expert in each_expert], 1)
        shares = weights.unsqueeze(2).split([block.shape[1] for block in experts], 1)
        return for_weights, *(
            share * gradient[:, None]
            if len(block) == len(share)
            else _sum_of_products(share.unbind(), gradient.unbind())[None]
            for share, block in zip(shares, experts, strict=True)
        )


def _sum_of_products(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    total = left[0] * right[0]
    for pair in zip(left[1:], right[1:], strict=True):
        total.addcmul_(*pair)
    return total


@dataclass(frozen=True)
class Parts:
    """Builds the kinds of expert and gate that a model was asked to use."""

    expert: str
    gate: str
    dropout: float
    gate_dropout: float

    def experts(self, count: int, width: int, sizes: Sequence[int]) -> Expert:
        return EXPERTS[self.expert](count, width, sizes, self.dropout)

    def mixture(self, count: int, width: int, experts: int) -> Mixture:
        return Mixture(count, width, experts, self.gate, self.gate_dropout)
