"""Divides a task column's values into tasks to meta-train on, and whole others to validate and test."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.devices import on_device
from polytask.core.errors import PolytaskError
from polytask.core.seeds import generator
from polytask.metrics.scores import mean, score
from polytask.metrics.values import main_value
from polytask.nn.adapters import Adaptable, Adapter, Descent
from polytask.objectives.adaptation import adapt
from polytask.rows.dataset import Split
from polytask.rows.schedules import Episodes, MakeSchedule
from polytask.trained.model import Model
from polytask.trained.modules.adapted import Adapted
from polytask.trained.outputs import infer
from polytask.training.stage import Fitter

MOST_NUMBERS = 200_000_000  # tasks x parameters, as stored
MOST_ROWS = 1000  # of a task, that its stored version adapts on


def _ungrouped(split: Split) -> Split:
    inputs = split.rows.inputs.replace(group=torch.zeros_like(split.rows.inputs.group))
    return replace(split, rows=replace(split.rows, inputs=inputs))


class HeldOut:
    """Holds tasks that adapt on their `supports` of the training rows, and are scored together on `queries`."""

    def __init__(self, train: Split, tasks: Tensor, supports: list[Tensor], queries: Split) -> None:
        queries = queries.take(torch.isin(queries.rows.inputs.group, tasks).nonzero().flatten())
        self.inputs = queries.rows.inputs.replace(group=torch.searchsorted(tasks, queries.rows.inputs.group))
        self.train = _ungrouped(train)
        self.tasks = tasks
        self.supports = supports
        self.queries = _ungrouped(queries)

    def predictions(self, network: Adaptable, adapter: Adapter | None = None) -> np.ndarray:
        return infer(
            network.schema, Adapted(network, adapt(network, self.train.rows, self.supports, adapter)), self.inputs
        )

    def metrics(self, network: Adaptable, adapter: Adapter | None = None) -> dict[str, Any]:
        found = score(network.schema, np.nan_to_num(self.predictions(network, adapter)), self.queries).tasks
        return {"score": mean(map(main_value, found.values())), "targets": found}


class Family:
    """Holds out tasks by the data alone, so that all seeds and models meet the same ones."""

    def __init__(self, fitter: Fitter, held_out: float, shots: int) -> None:
        self.fitter, self.shots, data = fitter, shots, fitter.data
        rows, random = data.train.rows, generator("family")
        labelled = rows.observed.any(1).nonzero().flatten()
        labelled = labelled[torch.randperm(len(labelled), generator=random)]
        group = rows.inputs.group[labelled]
        self.rows_by_task = list(
            labelled[group.argsort(stable=True)].split(group.bincount(minlength=len(data.schema.groups)).tolist())
        )
        usable = torch.tensor([task for task, own in enumerate(self.rows_by_task) if len(own) > 1])
        if len(usable) < 3:
            raise PolytaskError(
                f"Meta-learning needs 3 tasks of 2 training rows or more; there are {len(usable)}. Use strategy=joint."
            )
        size = min(max(round(held_out * len(usable)), 1), (len(usable) - 1) // 2)
        shuffled = usable[torch.randperm(len(usable), generator=generator("held out"))]
        val, test, self.training = (tasks.sort()[0] for tasks in shuffled.tensor_split([size, 2 * size]))
        self.val = self._held_out(val, data.val)
        self.test = self._held_out(test, data.test, spare_rows=not len(data.test))
        train = replace(rows, observed=rows.observed & torch.isin(rows.inputs.group, self.training)[:, None])
        self.data = replace(
            data,
            schema=data.schema.ungrouped(),
            train=_ungrouped(replace(data.train, rows=train)),
            val=self.val.queries,
        )

    def _held_out(self, tasks: Tensor, scored: Split, spare_rows: bool = True) -> HeldOut:
        """Holds out `tasks`. With `spare_rows`, the training rows that a task does not adapt on are scored too."""
        train = self.fitter.data.train
        rows_by_task = [self.rows_by_task[task] for task in tasks]
        cuts = [min(self.shots, len(own) - spare_rows) for own in rows_by_task]
        spare = train.take(torch.cat([own[cut:] for own, cut in zip(rows_by_task, cuts, strict=True)]))
        supports = [own[:cut] for own, cut in zip(rows_by_task, cuts, strict=True)]
        return HeldOut(train, tasks, supports, Split.concatenate([scored, spare]) if spare_rows else scored)

    def episodes(self, count: int, parts: int, steps: int) -> MakeSchedule:
        return partial(Episodes, [self.rows_by_task[task] for task in self.training], count, parts, self.shots, steps)

    def starting(self, network: Adaptable) -> Model:
        if (numbers := len(self.rows_by_task) * len(network.start())) > MOST_NUMBERS:
            raise PolytaskError(
                f"A version of this network for each task is {numbers:,} numbers; the limit is {MOST_NUMBERS:,}. Use a smaller model."
            )
        return Model(self.data.schema, network)

    def finished(self, network: Adaptable, device: torch.device) -> Model:
        """Reports the test tasks, and gives every task a version that is adapted on all its training rows."""
        data, placed = self.fitter.data, on_device(network, device)
        self.fitter.report["meta"] = {
            "tasks": [data.schema.groups[task] for task in self.test.tasks],
            "shots": self.shots,
            "adapter": network.settings["adapter"],
            "before": self.test.metrics(placed, Descent(steps=0, rate=0)),
            "after": self.test.metrics(placed),
        }
        versions = adapt(placed, self.val.train.rows, [own[:MOST_ROWS] for own in self.rows_by_task]).cpu()
        return Model(data.schema, Adapted(network, versions).eval(), device=device)
