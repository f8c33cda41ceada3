"""Defines how a row weighs its experts. These are the options of `model.gate=`."""

import torch
from torch import Tensor

from polytask.nn.base import GATES, Gate
from polytask.nn.layers import BatchedLinear


@GATES.register("softmax")
class SoftmaxGate(Gate):
    """Computes g = softmax(W x + b). The papers print it without the bias."""

    def __init__(self, count: int, width: int, experts: int) -> None:
        super().__init__()
        self.logits = BatchedLinear(count, width, experts)

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(x).softmax(1)


@GATES.register("mlp")
class MLPGate(Gate):
    """Computes g = softmax(W2 relu(W1 x + b1) + b2), with HIDDEN = 16 units between."""

    HIDDEN = 16

    def __init__(self, count: int, width: int, experts: int) -> None:
        super().__init__()
        self.hidden = BatchedLinear(count, width, self.HIDDEN)
        self.logits = BatchedLinear(count, self.HIDDEN, experts)

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.hidden(x).relu()).softmax(1)


@GATES.register("topk")
class TopKGate(SoftmaxGate):
    """Renormalises p = softmax(W x + b) over each row's K = 2 largest entries (Shazeer et al. 2017). The rest are 0.

    Each gate adds the load-balancing penalty of Fedus, Zoph and Shazeer 2022, BALANCE * E * sum_i f_i P_i with
    BALANCE = 0.01, where f_i is expert i's share of all picks and P_i the mean of p_i over rows.

    With K experts or fewer it is the softmax gate, and has no penalty. K = 1 would make the one weight constant,
    and leave the gate nothing to learn from the tasks. Departures: the logits get no noise, and every expert
    is still computed, so the mix is sparse but no faster.
    """

    K = 2
    BALANCE = 0.01

    def forward(self, x: Tensor) -> Tensor:
        logits = self.logits(x)
        experts = logits.shape[1]
        if experts <= self.K:
            return logits.softmax(1)
        largest, picks = logits.topk(self.K, 1)
        kept = torch.full_like(logits, -torch.inf).scatter(1, picks, largest)
        if self.training:
            dtype = self.logits.weight.dtype
            shares = (kept > -torch.inf).mean(2, dtype=dtype) / self.K
            self.penalty = self.BALANCE * experts * (shares * logits.softmax(1, dtype=dtype).mean(2)).sum()
        return kept.softmax(1)
