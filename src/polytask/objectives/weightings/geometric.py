from torch import Tensor

from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting

FLOOR = 1e-8  # keeps a loss of exactly 0 from silencing the other tasks


@WEIGHTINGS.register("geometric")
class Geometric(Weighting):
    """Minimises (prod_k L_k)^(1/n) over the n tasks present (Chennupati et al. 2019).

    Task k's term is L_k times the total's slope in it. The terms then sum to the total, and so do their gradients.
    """

    compares_tasks = True

    def forward(self, losses: TaskLosses) -> Tensor:
        values = losses.values.detach().clamp_min(FLOOR)
        n = losses.present.sum().clamp_min(1)
        total = ((values.log() * losses.present).sum() / n).exp()
        return total / (n * values) * losses.present * losses.values
