from collections.abc import Sequence

import torch
from torch import Tensor

from polytask.core.errors import PolytaskError
from polytask.core.settings import Strength
from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task
from polytask.tasks.checks import task_index


@WEIGHTINGS.register("fixed")
class Fixed(Weighting):
    """Minimises sum_k eta_k L_k. A task that `eta` does not name has weight 1."""

    eta: Tensor

    def __init__(self, tasks: Sequence[Task], *, eta: dict[str, Strength] | None = None) -> None:
        super().__init__(tasks)
        weights = torch.ones(len(tasks))
        for name, weight in (eta or {}).items():
            weights[task_index(tasks, name, "weighting.eta")] = weight
        if not weights.any():
            raise PolytaskError("weighting.eta is 0 for every task, so nothing would train. Raise one.")
        self.register_buffer("eta", weights)

    def forward(self, losses: TaskLosses) -> Tensor:
        return self.eta * losses.values
