"""Checks before training whether the monitor can ever have a value on this data, and if not, says why."""

import numpy as np

from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.ranking_metrics import GAUC, is_ranking_metric, ranking_metrics
from polytask.metrics.monitor import SUMMARIES, Monitor, Monitored, metrics_of
from polytask.metrics.scores import score
from polytask.metrics.values import WEIGHTED
from polytask.tables.dataset import TableDataset


def check_monitor(name: str, data: TableDataset, meta_learning: bool = False) -> None:
    """Raises if the settings rule the monitor out, and warns if the validation rows do."""
    require_defined(name, data)
    if meta_learning:
        _require_suited_to_held_out_tasks(name, data)
    elif name != "score" and (lack := _lack_of_rows(name, data)):
        warn(f"monitor={name} is undefined, because {lack}")


def require_defined(name: str, data: TableDataset, setting: str = "monitor") -> None:
    """Refuses a monitor that the tasks' kinds, or a missing setting, leave without a value."""
    monitored = Monitored.named(name, data.schema)
    metric = monitored.metric
    specs = [data.transform.labels[outcome.index] for outcome in monitored.measured]
    top_k = data.schema.targets[0].top_k
    if is_ranking_metric(metric) and not top_k and any(outcome.target.can_rank for outcome in monitored.outcomes):
        raise PolytaskError(
            f"{setting}={name} ranks the rows within each group, and data.group is not set. "
            f"Name the column that groups the rows, such as data.group=user, or remove {setting}."
        )
    if top_k and is_ranking_metric(metric) and metric not in ranking_metrics(top_k):
        raise PolytaskError(f"{setting}={name} needs data.top_k={metric.partition('@')[2]}, which is {top_k}. Set it.")
    if not specs:
        kinds = dict.fromkeys(f"{outcome.target.name!r} is {outcome.target.kind}" for outcome in monitored.outcomes)
        raise PolytaskError(
            f"{setting}={name} needs a task that has {metric}, and {listing(kinds, 5)}. "
            f"Monitor one of: {listing(metrics_of(monitored.outcomes))}."
        )
    if (
        monitored.scope == "pooled"
        and not data.schema.groups
        and "pooled" not in (task.name for task in data.schema.tasks)
    ):
        raise PolytaskError(
            f"monitor={name} pools the tasks of a task column, and data.task_column is not set. "
            f"Set it, or use monitor={name.removeprefix('pooled.')}."
        )
    if monitored.scope == "pooled" and data.schema.scales:
        raise PolytaskError(
            f"monitor={name} would pool tasks whose labels differ in size. Use monitor={name.removeprefix('pooled.')}."
        )
    if name.endswith(WEIGHTED + metric) and not any(spec.weight or spec.class_weight for spec in specs):
        plain = name.removesuffix(WEIGHTED + metric) + metric
        raise PolytaskError(
            f"monitor={name} needs weights, and none are set for {listing(dict.fromkeys(repr(spec.name) for spec in specs), 5)}. "
            f"Add weight or class_weight under data.tasks, or use monitor={plain}."
        )


def _require_suited_to_held_out_tasks(name: str, data: TableDataset) -> None:
    monitored = Monitored.named(name, data.schema)
    if is_ranking_metric(monitored.metric) or monitored.scope not in SUMMARIES:
        raise PolytaskError(
            f"monitor={name} needs each row's task or group, and meta-learning validates on the rows of its "
            "held-out tasks together. Use monitor=score."
        )


def _lack_of_rows(name: str, data: TableDataset) -> str | None:
    """Says why the validation rows leave the monitor undefined. Only the labels decide that, so any predictions do."""
    if not len(data.val):
        return "there are no validation rows: the last weights are kept. Raise data.split.val above 0."
    monitor = Monitor(name, data.schema)
    halves = np.full((len(data.val), data.schema.offsets[-1]), 0.5)
    if monitor.value(score(data.schema, halves, data.val, only=monitor.needs)) is not None:
        return None
    if is_ranking_metric(monitor.metric):
        needed = "two different labels" if monitor.metric == GAUC else "a label above 0"
        cause = f"no value of data.group={data.transform.gauc_column} has {needed} among the validation rows"
    else:
        cause = "its validation rows have no labels, or all the same label"
    return f"{cause}: the validation loss picks the checkpoint. Raise data.split.val, or choose another monitor."
