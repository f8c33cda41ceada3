"""Measures what the tasks share while they train: the use of the gates, and the cosines between their gradients."""

import math
import sys

from polytask.core.errors import first_line, warn
from polytask.nn.network import Network
from polytask.training.batching.sampler import Step
from polytask.training.loggers import LOGGED_TASKS
from polytask.training.reporting import DETAILED_TASKS, RECORDED_TASKS, Metrics
from polytask.training.step import Objective, TaskLossList

COSINE_STEPS = 200  # per 8 tasks, between looks at their gradients, each of which costs a backward pass per task


class SharingProbe:
    """Takes its measurements in the steps that report, once something that reads them has set `is_on`."""

    def __init__(self, network: Network, objective: Objective) -> None:
        self.network, self.objective, self.tasks = network, objective, network.schema.tasks
        self.is_on = False
        self.next_cosines = 0  # the step from which they are due
        self.metrics: Metrics = {}  # of the latest step that reported

    def takes_cosines(self, global_step: int) -> bool:
        return self.is_on and len(self.tasks) <= DETAILED_TASKS and global_step >= self.next_cosines

    def measure(self, step: Step, own: TaskLossList, global_step: int) -> None:
        """Must be called before the backward pass."""
        self.metrics = {}
        if self.takes_cosines(global_step):
            self.next_cosines = global_step + COSINE_STEPS * math.ceil(len(self.tasks) / 8)
            for (first, second), cosine in self._cosines(own, step).items():
                self.metrics[f"cosine/{self.tasks[first].name}/{self.tasks[second].name}"] = cosine
        if self.is_on:
            self.metrics |= _gate_metrics(self.network)

    def _cosines(self, own: TaskLossList, step: Step) -> dict[tuple[int, int], float]:
        try:
            return self.objective.cosines(own, step)
        except RuntimeError as error:  # such as under reentrant gradient checkpointing, which allows one backward pass
            if self.objective.world_size > 1 and "checkpoint" not in str(error):  # another rank may have died
                raise
            warn(f"The cosines between the tasks' gradients are not logged: {first_line(error)}.")
            self.next_cosines = sys.maxsize
            return {}

    @property
    def step_metrics(self) -> Metrics:
        """Names the metrics for a logger. Those of very many tasks are left out, as they grow faster than the tasks."""
        return {f"step/{key}": value for key, value in self.metrics.items()} if len(self.tasks) <= LOGGED_TASKS else {}


def _gate_metrics(network: Network) -> Metrics:
    """Returns `gate/<layer>/<task, or the gate's number>/<expert>`.

    A layer of very many gates gives their mean, and one whose gates mix very many experts gives nothing.
    """
    task_names = [task.name for task in network.heads.schema.tasks]  # with routing, the targets
    metrics: Metrics = {}
    for layer, (owned, use) in network.gate_use().items():
        if use.shape[1] > RECORDED_TASKS:
            continue
        names = task_names if owned and len(use) == len(task_names) else list(map(str, range(len(use))))
        if len(use) > DETAILED_TASKS:
            names, use = ["mean"], use.mean(0, keepdim=True)
        for name, weights in zip(names, use.tolist(), strict=True):
            metrics |= {f"gate/{layer}/{name}/{expert}": weight for expert, weight in enumerate(weights)}
    return metrics
