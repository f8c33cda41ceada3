"""Turns least-squares scores into logits by Platt scaling (1999), on rows that the fit did not see.

These scores are not yet probabilities, so the priors are weak. Those of predictor/calibration.py, which corrects
probabilities, pull towards leaving them as they are.
"""

import numpy as np
import torch
from torch.nn.functional import cross_entropy, pad

from polytask.core.lbfgs import minimize
from polytask.learners.solved.base import Problem
from polytask.learners.solved.matrix import Labels


def calibrated(problem: Problem, labels: Labels, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits the gain [O] and offset [O, G + 1] that turn scores into outputs. The last offset is an unseen task's."""
    schema, rows, cells = problem.schema, problem.rows, labels.cells
    gain = labels.gain.copy()
    offset = labels.offset[:, None].repeat(schema.group_count + 1, 1)
    scores = np.zeros((len(rows), len(gain)))
    scores[cells.row, cells.task // schema.group_count] = held_out
    for at, target in enumerate(schema.targets):
        weights = (rows.weights * rows.observed)[:, at].double()
        outputs = slice(*schema.offsets[at : at + 2])
        if target.classes and (seen := weights > 0).any():
            known = (rows.labels[seen, at].long(), rows.inputs.group[seen], weights[seen])
            gain[outputs], offset[outputs] = _platt(torch.tensor(scores[:, outputs])[seen], *known, schema.group_count)
    return gain, offset


@torch.enable_grad()
def _platt(
    scores: torch.Tensor, classes: torch.Tensor, group: torch.Tensor, weights: torch.Tensor, groups: int
) -> tuple[float, np.ndarray]:
    """Fits logit = a score + b + u_group, with a > 0 so that no task's order is reversed, and u ~ N(0, 1).

    Weak priors on a and b keep them finite where the classes are separated.
    """
    center = scores.mean(0)
    spread = float(scores.std(correction=0)) or 1.0
    width = scores.shape[1]
    log_slope, base, own = (
        torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in ((), width, (groups, width))
    )
    standard = (scores - center) / spread

    def loss() -> torch.Tensor:
        logits = log_slope.exp() * standard + base + own[group]
        logits = pad(logits, (int(width == 1), 0))
        priors = own.square().sum() / 2 + (base.square().sum() + log_slope.exp().square() + log_slope.square()) / 50
        return (cross_entropy(logits, classes, reduction="none") @ weights + priors) / weights.sum()

    minimize(loss, [log_slope, base, own])
    slope = float(log_slope.detach().exp()) / spread
    return slope, (pad(own, (0, 0, 0, 1)) + base - slope * center).detach().numpy().T
