from torch import Tensor

from polytask.core.settings import Positive, Share, Strength
from polytask.objectives.gradients.base import GRADIENTS, GradientMethod


@GRADIENTS.register("moco")
class MoCo(GradientMethod):
    """Weighs moving averages of the gradients, which are less noisy than one batch's (Fernando et al. 2023).

    In a task's t-th step, with b = beta / t^beta_decay and c = gamma / t^gamma_decay,

        y_k += b (L_k g_k / |g_k| - y_k),    w = softmax(w - c (Y Y^T + rho I) w),    and the result is Y^T w.

    Departures, both as in the authors' code in LibMTL: a gradient gets the length of its loss, and a softmax stands
    for the projection onto the simplex. A negative loss counts by its size, and absent tasks keep their share of w.
    """

    remembers_columns = True

    def __init__(
        self,
        *,
        beta: Share = 0.5,
        beta_decay: Strength = 0.5,
        gamma: Positive = 0.1,
        gamma_decay: Strength = 0.5,
        rho: Strength = 0.0,
    ) -> None:
        super().__init__()
        self.beta, self.beta_decay, self.gamma, self.gamma_decay, self.rho = beta, beta_decay, gamma, gamma_decay, rho

    def combine(self, matrix: Tensor, tasks: list[int], losses: Tensor) -> Tensor:
        count = max(tasks) + 1
        means = self.memory("means", [count, matrix.shape[1]], like=matrix)
        steps, shares = self.memory("steps", [count], matrix), self.memory("shares", [count], matrix, start=1.0)
        steps[tasks] += 1
        rates = self.beta / steps[tasks] ** self.beta_decay
        scales = losses.to(matrix).abs() / matrix.norm(dim=1).clamp_min(1e-20)
        for task, row, rate, scale in zip(tasks, matrix, rates, scales, strict=True):
            means[task].mul_(1 - rate).addcmul_(row, rate * scale)

        total, weights = shares[tasks].sum().clamp_min(1e-20), means.new_zeros(len(means))
        weights[tasks] = start = shares[tasks] / total
        slope = (means @ (weights @ means))[tasks] + self.rho * start
        weights[tasks] = (start - self.gamma / steps[tasks] ** self.gamma_decay * slope).softmax(0)
        shares[tasks] = total * weights[tasks]
        return weights @ means
