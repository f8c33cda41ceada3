from torch import Tensor

from polytask.core.settings import Rate
from polytask.objectives.gradients.base import GRADIENTS, GradientMethod

LEAST_LOSS = 1e-8


@GRADIENTS.register("db_mtl")
class DualBalancing(GradientMethod):
    """Makes the gradients of the losses' logarithms as long as the longest, and sums them (Lin et al. 2023).

        m_k = beta m_k + (1 - beta) g_k / L_k,    and the result is max_j |m_j| sum_k m_k / |m_k|.

    With beta = 0 it remembers nothing, and so also takes `gradients.wrt=features`.

    Departures: a task's own parameters follow its loss and not the logarithm, and a negative loss counts by its size.
    """

    def __init__(self, *, beta: Rate = 0.9) -> None:
        super().__init__()
        self.beta, self.remembers_columns = beta, beta > 0

    def combine(self, matrix: Tensor, tasks: list[int], losses: Tensor) -> Tensor:
        slopes = 1 / (losses.to(matrix).abs() + LEAST_LOSS)
        if not self.beta:
            lengths = matrix.norm(dim=1)
            return (slopes * lengths).max() / lengths.clamp_min(1e-20) @ matrix
        means = self.memory("means", [max(tasks) + 1, matrix.shape[1]], like=matrix)
        for task, row, slope in zip(tasks, matrix, slopes, strict=True):
            means[task].mul_(self.beta).addcmul_(row, slope, value=1 - self.beta)
        lengths, weights = means.norm(dim=1)[tasks], means.new_zeros(len(means))
        weights[tasks] = lengths.max() / lengths.clamp_min(1e-20)
        return weights @ means
