"""The validation figure that picks the checkpoint."""

import math
from collections.abc import Sequence

from polytask.core.errors import PolytaskError, suggest
from polytask.core.schema import Schema, Task
from polytask.metrics.figures import LOWER_IS_BETTER, METRICS, headline
from polytask.metrics.scores import Scores, mean, outcomes

ROWS_TO_STOP_ALONE = 50

Rank = tuple[float, float]  # more is better; the second breaks ties


class Monitor:
    """`score`, a metric (its mean over the tasks), `<task>.<metric>` or `pooled.<metric>`."""

    def __init__(self, name: str, schema: Schema) -> None:
        valid = {"score": ("", "score")}
        for outcome in outcomes(schema):
            target = outcome.target
            tasks = [schema.task_name(target.name, group) for group in schema.groups] or [target.name]
            for metric in METRICS[target.kind]:
                valid |= {metric: ("", metric), f"mean.{metric}": ("", metric)}
                valid |= {f"{task}{outcome.suffix}.{metric}": (task + outcome.suffix, metric) for task in tasks}
                if schema.groups:
                    valid[f"pooled.{metric}"] = ("pooled", metric)
        if name not in valid:
            raise PolytaskError(f"Unknown monitor {name!r}. {suggest(name, valid)}")
        self.name, (self.scope, self.metric) = name, valid[name]
        self.needs = {"auc", "r2", "log_loss", "mse", self.metric}

    def value(self, scores: Scores) -> float | None:
        """The figure over the tasks in `scores`. If it names a task that is not among them, theirs."""
        if self.scope in scores.tasks:
            chosen = [scores.tasks[self.scope]]
        else:
            chosen = list((scores.pooled if self.scope == "pooled" and scores.pooled else scores.tasks).values())
        return mean(headline(task) if self.metric == "score" else task.get(self.metric) for task in chosen)

    def rank(self, scores: Scores, tasks: Sequence[Task]) -> Rank:
        """Order checkpoints for `tasks`. Their plain loss decides where the figure is tied or undefined."""
        own = scores.of([task.name for task in tasks])
        value = self.value(own if len(tasks) > 1 else Scores(own.tasks, {}))
        losses = ((own.tasks[task.name]["log_loss" if task.classes else "mse"], task.scale) for task in tasks)
        loss = mean(each / scale**2 for each, scale in losses if each is not None)
        sign = -1 if self.metric in LOWER_IS_BETTER else 1
        return (-math.inf if value is None else sign * value, -math.inf if loss is None else -loss)


def stopping_teams(tasks: Sequence[int], val_rows: Sequence[int]) -> list[list[int]]:
    """Independent tasks each stop at their own best point. Those with few validation rows stop together:
    alone they would stop by chance, and their validation scores would flatter them.
    """
    few = [task for task in tasks if val_rows[task] < ROWS_TO_STOP_ALONE]
    return [[task] for task in tasks if val_rows[task] >= ROWS_TO_STOP_ALONE] + [few] * bool(few)
