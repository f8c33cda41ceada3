"""How a row weighs its experts (`model.gate=`)."""

from torch import Tensor

from polytask.nn.base import GATES, Gate
from polytask.nn.layers import BatchedLinear


@GATES.register("softmax")
class SoftmaxGate(Gate):
    """g = softmax(W x + b). The papers print it without the bias."""

    def __init__(self, count: int, width: int, experts: int) -> None:
        super().__init__()
        self.logits = BatchedLinear(count, width, experts)

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(x).softmax(1)
