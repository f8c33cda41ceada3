"""Collects the training rows on which the transfer between tasks is measured, from a table or from loaders."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from polytask.core.devices import device_of
from polytask.core.seeds import generator
from polytask.learners.solved.base import DesignOptions
from polytask.loaders.batches import Labels, labels_in
from polytask.loaders.data import LoaderData
from polytask.loaders.layout import looking
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.tasks import StatedTask
from polytask.metrics.transfer import TaskRows, rows_per_task
from polytask.nn.positions import is_map, width_first
from polytask.tables.dataset import TableDataset
from polytask.tables.design import Design

HELD_OUT = 3  # one row in so many
POSITIONS = 16  # taken from each picture or sentence
MOST_BATCHES = 100  # of each loader


def table_rows(data: TableDataset) -> list[TaskRows]:
    """Takes the columns as the linear models read them. The rows of a cluster are held out together."""
    schema, split = data.schema, data.train
    design, rows = Design(schema, DesignOptions().levels, []).float(), split.rows
    order = torch.randperm(len(rows), generator=generator("transfer"))
    units = order.argsort()
    if split.clusters is not None:
        units = torch.tensor(split.clusters).where(torch.tensor(split.clusters >= 0), units)
    tasks = []
    for index, target in enumerate(schema.targets):
        labelled = order[(rows.observed[:, index] & (rows.weights[:, index] > 0))[order]]
        for group in range(schema.group_count):
            picks = labelled[rows.inputs.group[labelled] == group][: rows_per_task(len(schema.tasks))]
            labels = rows.labels[picks, index]
            features = design(rows.inputs.take(picks)) if len(picks) else torch.zeros(0, design.width)
            shaped = labels.long() if target.has_classes else labels[:, None]
            tasks.append(TaskRows(features, shaped, units[picks] % HELD_OUT == 0))
    return tasks


def loader_rows(data: LoaderData, network: BackboneNetwork) -> list[TaskRows]:
    """Takes all that a trained backbone returns. A task whose labels are not tensors gets no rows."""
    random, wanted = generator("transfer"), rows_per_task(len(network.tasks))
    found: list[list[TaskRows]] = [[] for _ in network.tasks]
    for feed in data.train:
        seen = 0
        own = [at for at, stated in enumerate(network.tasks) if stated.name in feed.only]
        for part in filter(None, islice(feed.parts(0), MOST_BATCHES)):
            with looking(network):
                entries = network.encoder(part.to(device_of(network)).x, range(len(network.tasks)))
            outputs = {id(leaf): leaf for leaf in tree_leaves(list(entries.values())) if isinstance(leaf, Tensor)}
            features = [leaf.float().cpu() for leaf in outputs.values() if leaf.ndim > 1]
            for task, labels in labels_in(part, network.tasks, network.schema, torch.device("cpu")).items():
                if isinstance(labels.values, Tensor) and len(labels.values) == len(features[0]):
                    found[task].append(_sampled(network.tasks[task], labels, features, seen, random))
            seen += len(features[0])
            if all(sum(len(rows.labels) for rows in found[task]) >= wanted for task in own):
                break
    none = TaskRows(torch.zeros(0, 0), torch.zeros(0), torch.zeros(0, dtype=torch.bool))
    return [TaskRows(*map(torch.cat, zip(*own, strict=True))) if own else none for own in found]


def _sampled(stated: StatedTask, labels: Labels, features: Sequence[Tensor], seen: int, random: Any) -> TaskRows:
    """Takes each row, or a few of its positions. Features with another kind of position are averaged over those."""
    has_classes = stated.task.has_classes and not stated.task.label_shape
    has_classes |= stated.is_custom and not labels.values.is_floating_point()
    values = labels.values.double()
    values = values.where(
        labels.observed.view(*labels.observed.shape, *[1] * (values.ndim - labels.observed.ndim)), torch.nan
    )
    if stated.ignore is not None:
        values = values.where(values != stated.ignore, torch.nan)
    values = _channels_first(values, features)
    items = torch.arange(values.shape[1]).repeat_interleave(POSITIONS if values.ndim > 2 else 1)
    places = torch.rand(values.ndim - 2, len(items), generator=random, dtype=torch.float64)

    def at_the_places(positions: Tensor) -> Tensor:
        if positions.ndim != values.ndim:
            return positions.reshape(*positions.shape[:2], -1).mean(2).T[items]
        grid = [(place * size).long() for place, size in zip(places, positions.shape[2:], strict=True)]
        return positions.movedim(0, -1)[items, *grid]

    picked = at_the_places(values)
    kept = picked.isfinite().all(1) & ((picked >= 0).all(1) | (not has_classes))
    read = torch.cat([at_the_places(width_first(entry)) for entry in features], 1)
    shaped = picked[kept, 0].long() if has_classes and picked.shape[1] == 1 else picked[kept]
    return TaskRows(read[kept], shaped, ((seen + items) % HELD_OUT == 0)[kept])


def _channels_first(values: Tensor, features: Sequence[Tensor]) -> Tensor:
    """Returns labels as [K, B, *grid]. The features say whether an axis holds positions or a label's numbers."""
    is_of_tokens = any(entry.ndim == 3 and entry.shape[:2] == values.shape for entry in features)
    is_of_pixels = any(is_map(entry) and entry.ndim == values.ndim + 1 for entry in features)
    if values.ndim == 1 or is_of_tokens or is_of_pixels:
        return values[None]
    is_dense = any(entry.ndim == values.ndim for entry in features)
    return width_first(values if is_dense else values.flatten(1))
