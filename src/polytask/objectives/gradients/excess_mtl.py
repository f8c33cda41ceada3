import torch
from torch import Tensor

from polytask.core.settings import Count, Positive
from polytask.objectives.gradients.base import GRADIENTS, GradientMethod

EPSILON = 1e-7


@GRADIENTS.register("excess_mtl")
class ExcessMTL(GradientMethod):
    """Favours the tasks that are furthest from their own best loss, however noisy their labels (He et al. 2024).

        e_k = sum g_k^2 / sqrt(S_k),    w_k *= exp(lr e_k / E_k),    the result is sum_k w_k g_k,

    where S_k sums g_k^2 over the steps so far, and E_k is the mean e_k of the task's first `warmup` steps, in which it
    keeps its weight, as an absent task does. The n weights of a step are scaled to sum to n. TorchJD's version cannot
    take tasks that come and go.

    Departures: the weights act only on the shared parameters. The warm-up is in steps, where the paper's is three
    epochs. LibMTL's is one step, whose small gradients can give one task all the weight.
    """

    remembers_columns = True

    def __init__(self, *, lr: Positive = 0.01, warmup: Count = 100) -> None:
        super().__init__()
        self.lr, self.warmup = lr, warmup

    def combine(self, matrix: Tensor, tasks: list[int], losses: Tensor) -> Tensor:
        count = max(tasks) + 1
        squares = self.memory("squares", [count, matrix.shape[1]], like=matrix)
        steps, usual, logits = (self.memory(name, [count], like=matrix) for name in ("steps", "usual", "logits"))
        excess = torch.stack([_excess(row, squares[task]) for task, row in zip(tasks, matrix, strict=True)])
        steps[tasks] += 1
        is_warm = steps[tasks] > self.warmup
        usual[tasks] += ~is_warm * excess / self.warmup
        warm = torch.tensor(tasks, device=matrix.device)[is_warm]
        raised = logits[warm] + self.lr * excess[is_warm] / usual[warm].clamp_min(1e-30)
        logits[warm] = raised.log_softmax(0) + logits[warm].logsumexp(0)
        return len(tasks) * logits[tasks].softmax(0) @ matrix


def _excess(gradient: Tensor, squares: Tensor) -> Tensor:
    """Adds a gradient to its task's `squares`, and returns the estimate of the excess risk."""
    squares.addcmul_(gradient, gradient)
    return (squares + EPSILON).rsqrt_().mul_(gradient) @ gradient
