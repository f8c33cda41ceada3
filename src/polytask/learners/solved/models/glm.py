"""A generalised linear model for each task, under the loss of its kind."""

from dataclasses import dataclass

import torch
from torch import Tensor

from polytask.core.batch import Batch
from polytask.core.lbfgs import minimize
from polytask.core.settings import Positive
from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import DesignOptions, Problem, Solved
from polytask.learners.solved.matrix import matrix_of
from polytask.nn.heads import Heads
from polytask.objectives.losses import CellLosses
from polytask.predictor.modules.solved import Linear
from polytask.tasks.base import Task

PENALTIES = (300.0, 30.0, 3.0)
UNVALIDATED = 1  # among those
TOLERANCE = 1e-6


@LEARNERS.register("glm")
@dataclass(kw_only=True)
class GLM(Learner):
    """Minimises each task's summed loss plus `lam` / 2 times its squared weights. Validation rows choose `lam`.

    That is logistic regression for classes, Poisson regression for counts, and for survival a model close to Cox's.
    The values of a task column share their weights, and each has its own intercept.
    """

    options = DesignOptions

    lam: Positive | None = None

    def takes(self, task: Task) -> bool:
        """Takes a kind whose `link` is linear, and so can become a part of the weights."""
        raw = torch.eye(task.width)
        return torch.allclose(task.link(-2 * raw), -2 * task.link(raw), atol=1e-5)

    def solve(self, problem: Problem) -> Solved:
        schema, rows, matrix = problem.schema, problem.rows, matrix_of(problem)
        heads, losses = Heads(schema.ungrouped(), 1, ()), CellLosses(schema)
        heads.start_at_base_rates(rows)
        link = torch.block_diag(*(target.link(torch.eye(target.width)) for target in schema.targets))
        steps = 1 / link.norm(dim=0).clamp_min(1e-3)[:, None]  # with these, each intercept moves its outputs alike
        start = torch.cat([layer.get_parameter("bias").detach().flatten() for layer in heads.outputs])[:, None]
        weight = torch.zeros(len(link), matrix.design.width, requires_grad=True)
        shifts = torch.zeros(len(link), schema.group_count, requires_grad=True)

        def summed(x: Tensor, batch: Batch) -> Tensor:
            raw = weight @ x.T + (start + steps * shifts).index_select(1, batch.inputs.group)
            return torch.as_tensor(losses(link @ raw, batch).sum(1))

        x, val, fits, errors = torch.from_numpy(matrix.x), problem.val, [], []
        for lam in [self.lam] if self.lam else PENALTIES:

            def penalised(lam: float = lam) -> Tensor:
                return (summed(x, rows).sum() + lam / 2 * weight.square().sum() + shifts.square().sum() / 200) / len(x)

            with torch.enable_grad():
                minimize(penalised, [weight, shifts], TOLERANCE)
            with torch.no_grad():
                fits.append((link @ weight, link @ (start + steps * shifts)))
                errors += [summed(matrix.design(val.rows.inputs).float(), val.rows)] if val else []
            problem.tick()

        chosen = [min(UNVALIDATED, len(fits) - 1)] * len(schema.targets)
        if problem.rounds:
            chosen = [problem.rounds[at % len(problem.rounds)] - 1 for at in range(len(schema.targets))]
        elif errors:
            chosen = torch.stack(errors).argmin(0).tolist()
        module = Linear(schema, design=matrix.design.settings, shared=False)
        module.design = matrix.design
        for at, number in enumerate(chosen):
            own = slice(*schema.offsets[at : at + 2])
            module.weight[:, own], module.bias[:, own] = fits[number][0][own], fits[number][1][own].T
        history = [
            {"task": target.name, "lam": self.lam or PENALTIES[number]}
            for target, number in zip(schema.targets, chosen, strict=True)
        ]
        return Solved(module, schema, history, [number + 1 for number in chosen])
