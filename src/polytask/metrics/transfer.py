"""Measures how much training on one task lowers the held-out loss of another.

Fifty et al. (2021) take one gradient step for a task, and look at the others' losses with their heads held still. That
cannot see that y helps y², whose head would have to change. So here a small shared layer takes many steps for one
task, and each task's head is then refitted on it, by ridge regression. All tasks' layers train side by side.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from polytask.core.seeds import generator
from polytask.metrics.relations import related_task_sets

UNITS, STEPS, BATCH = 16, 200, 64
RATE, DECAY = 0.02, 0.1  # the decay leaves a layer with only what its task needs
RIDGE = 0.03  # times 1 + the layer's variance, so that a refitted head cannot magnify what the decay has left
LEAST_GAIN = 0.03  # a task that nothing explains better than this is judged as if something did
REAL_FIT = 0.5  # a layer counts in full if its own task keeps this share of its fit on held-out rows
STANDARD_ERRORS = 1.5  # taken off each gain, so that chance counts as none
CLEAR_ROWS, CLEAR_ERRORS = 200, 8  # a task is clear with so many held-out rows, or a gain of so many standard errors
FEWEST_ROWS = 6
MOST_COLUMNS = 16
FARTHEST = 5.0  # in deviations


class TaskRows(NamedTuple):
    features: Tensor  # [N, D], with the same meaning for all tasks
    labels: Tensor  # [N] whole numbers for classes, or [N, K] values
    held_out: Tensor  # [N] bool. A row that two tasks have must be held out for both or for neither


class Transfer(NamedTuple):
    """Holds what a layer that was trained for task i does for task j."""

    shares: np.ndarray  # [T, T] from 0 to 1: how much of j's best gain it gives beyond chance
    gains: np.ndarray  # [T, T] j's held-out R2 on it. NaN for a task with too few rows to try
    is_clear: np.ndarray  # [T] whether a task has the rows for its shares to mean something

    def task_sets(self) -> list[list[int]]:
        """Clusters the clear tasks, largest set first. Each other task joins the set that does most for it on average."""
        if not len(clear := np.flatnonzero(self.is_clear)):
            return []
        mutual = (self.shares + self.shares.T)[np.ix_(clear, clear)] / 2
        cores = [clear[own].tolist() for own in related_task_sets(mutual, at_gaps=False)]
        task_sets = [list(core) for core in cores]
        for task in np.flatnonzero(~self.is_clear & ~np.isnan(self.gains.diagonal())):
            helpers = [self.gains[core, task].mean() for core in cores]
            if max(helpers) > LEAST_GAIN:
                # A set of one is judged by a single noisy gain, so it must be clearly ahead.
                certain = [gain * len(core) / (len(core) + 1) for gain, core in zip(helpers, cores, strict=True)]
                task_sets[int(np.argmax(certain))].append(int(task))
        return sorted(map(sorted, task_sets), key=lambda tasks: (-len(tasks), tasks))


def rows_per_task(tasks: int) -> int:
    """Says how many rows are enough, so that the cost grows slowly with the number of tasks."""
    return min(max(24_000 // tasks, 240), 3000)


def transfer(tasks: Sequence[TaskRows]) -> Transfer:
    found = Transfer(np.eye(len(tasks)), np.full((len(tasks), len(tasks)), np.nan), np.zeros(len(tasks), bool))
    usable = [at for at, rows in enumerate(tasks) if min(rows.held_out.sum(), (~rows.held_out).sum()) >= FEWEST_ROWS]
    if len(usable) < 2:
        return found
    random = generator("transfer")
    features = _standardised([tasks[at].features.float() for at in usable], random)
    prepared = [
        TaskRows(own, _targets(tasks[at].labels), tasks[at].held_out) for at, own in zip(usable, features, strict=True)
    ]
    with torch.enable_grad():
        weights, biases = _trained_layers(prepared, random)
    shares, trusted = [], []
    for task, rows in enumerate(prepared):
        fits, gains, errors = _gains((rows.features @ weights + biases).relu(), rows)
        shares.append((gains - STANDARD_ERRORS * errors).clamp_min(0) / gains.max().clamp_min(LEAST_GAIN))
        found.gains[usable, usable[task]] = gains.numpy()
        stands_out = gains.max() > LEAST_GAIN + CLEAR_ERRORS * errors[gains.argmax()]
        found.is_clear[usable[task]] = stands_out or rows.held_out.sum() >= CLEAR_ROWS
        # A layer that has learned noise by heart is a set of random features, which help any simple task.
        trusted.append((gains[task] / (REAL_FIT * fits[task]).clamp_min(LEAST_GAIN / 3)).clamp(0, 1))
    found.shares[np.ix_(usable, usable)] = (torch.stack(shares, 1) * torch.stack(trusted)[:, None]).numpy()
    np.fill_diagonal(found.shares, 1)
    return found


def _standardised(features: Sequence[Tensor], random: torch.Generator) -> list[Tensor]:
    """Gives all tasks' features one scale. Very wide ones are projected at random."""
    joined = torch.cat(list(features)).nan_to_num(0, 0, 0)
    joined = ((joined - joined.mean(0)) / joined.std(0).clamp_min(1e-6)).clamp(-FARTHEST, FARTHEST)
    width, widest = joined.shape[1], 512 if len(features) <= 16 else 128
    if width > widest:
        joined = joined @ torch.randn(width, widest, generator=random) / width**0.5
    return list(joined.split(list(map(len, features))))


def _targets(labels: Tensor) -> Tensor:
    """Returns centred columns [N, K] with a total variance of 1. Classes give a column for each of the commonest."""
    if labels.ndim == 1:
        classes, counts = labels.unique(return_counts=True)
        labels = labels[:, None] == classes[counts.argsort(descending=True, stable=True)[:MOST_COLUMNS]]
    centred = (values := labels[:, :MOST_COLUMNS].double()) - values.mean(0)
    for _ in range(2):  # the second time, without the far values
        centred = centred - centred.mean(0)
        centred = (centred / centred.square().sum(1).mean().sqrt().clamp_min(1e-30)).clamp(-FARTHEST, FARTHEST)
    return (centred - centred.mean(0)).float()


def _trained_layers(tasks: Sequence[TaskRows], random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Trains a layer of ReLUs under a linear head for each task. Returns weights [T, D, H] and biases [T, 1, H]."""
    columns = max(rows.labels.shape[1] for rows in tasks)
    x = torch.cat([rows.features[~rows.held_out] for rows in tasks])
    y = torch.cat(
        [torch.nn.functional.pad(rows.labels[~rows.held_out], (0, columns - rows.labels.shape[1])) for rows in tasks]
    )
    sizes = torch.stack([(~rows.held_out).sum() for rows in tasks])[:, None]
    starts, count, width = sizes.cumsum(0) - sizes, len(tasks), x.shape[1]
    weights, biases, heads, intercepts = parameters = [
        start.repeat(count, 1, 1).requires_grad_()
        for start in (
            0.3 * torch.randn(width, UNITS, generator=random) / width**0.5,
            0.3 * torch.randn(1, UNITS, generator=random),
            0.1 * torch.randn(UNITS, columns, generator=random),
            torch.zeros(1, columns),
        )
    ]
    decayed: dict[str, Any] = {"params": [weights, biases, heads], "weight_decay": DECAY}
    optimizer = torch.optim.Adam([decayed, {"params": [intercepts]}], RATE, fused=True)
    for step in range(STEPS):
        rate = RATE * (1 - step / STEPS)
        for param_group in optimizer.param_groups:
            param_group["lr"] = rate * min(1, (32 / width) ** 0.5) if param_group["weight_decay"] else rate
        picks = starts + (torch.rand(count, BATCH, generator=random, dtype=torch.float64) * sizes).long()
        outputs = torch.baddbmm(intercepts, torch.baddbmm(biases, x[picks], weights).relu(), heads)
        loss = (outputs - y[picks]).square().sum() / BATCH
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.grad = gradient
        optimizer.step()
    return weights.detach(), biases.detach()


def _gains(hidden: Tensor, rows: TaskRows) -> tuple[Tensor, Tensor, Tensor]:
    """Refits a task's head on each layer's output [T, N, H].

    Returns R2 on the rows that it was fitted to, R2 on the held-out ones, and the standard error of that, each [T].
    """
    fitted = ~rows.held_out
    hidden, labels = hidden - hidden[:, fitted].mean(1, keepdim=True), rows.labels - rows.labels[fitted].mean(0)
    known = hidden[:, fitted]
    gram = known.mT @ known
    penalty = RIDGE * (gram.diagonal(dim1=1, dim2=2).sum(1) + known.shape[1])
    heads = torch.linalg.solve(gram + penalty[:, None, None] * torch.eye(UNITS), known.mT @ labels[fitted])
    fits = 1 - (known @ heads - labels[fitted]).square().sum((1, 2)) / labels[fitted].square().sum().clamp_min(1e-12)
    of_constant = labels[rows.held_out].square().sum(1)
    saved = of_constant - (hidden[:, rows.held_out] @ heads - labels[rows.held_out]).square().sum(2)
    scale = of_constant.mean().clamp_min(1e-12)
    gains = saved.mean(1) / scale
    return fits, gains, (saved - gains[:, None] * of_constant).std(1) / scale / len(of_constant) ** 0.5
