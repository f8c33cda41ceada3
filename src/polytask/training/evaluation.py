"""Scoring validation or test rows, each rank predicting its share."""

from collections import defaultdict
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler

from polytask.core.ranks import RankInfo, broadcast, gathered_objects
from polytask.metrics.scores import Scores, score
from polytask.nn.bias import as_logged
from polytask.nn.network import Network
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.trained.outputs import infer
from polytask.training.backbone import split_of

Predicted = tuple[np.ndarray, np.ndarray]  # a batch's predictions [B, O] and labels [B, S]


def predict_split(network: Network, split: Split, here: RankInfo) -> np.ndarray:
    """Predictions for all the rows of a table's split, which every rank holds."""
    share_size = -(-len(split) // here.ranks)
    own_rows = slice(here.rank * share_size, (here.rank + 1) * share_size)
    with as_logged(network):
        share = infer(network.schema, network, split.rows.inputs.take(own_rows))
    return np.concatenate(gathered_objects(share, here))


class LoaderScores:
    """Collects what the loaders of one validation or test give, and scores each loader apart, over all ranks."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.clear()

    def clear(self) -> None:
        self.batches: defaultdict[int, list[Predicted]] = defaultdict(list)  # this rank's, by the user's loader
        self.scored: dict[int, Scores] = {}  # by the table's loader, whose rows come at once

    def finish(self, loaders: list[Any], here: RankInfo) -> tuple[Scores | None, dict[int, Scores]]:
        """The scores that callbacks follow, and each loader's if there are several.

        In the former, each task is scored on the first loader that has labels for it.
        """
        own = {index: _unpadded(batches, loaders[index]) for index, batches in self.batches.items()}
        scored = self.scored
        self.clear()
        if scored:
            return scored[min(scored)], scored if len(loaders) > 1 else {}
        everyones = gathered_objects(own, here)
        rows = {
            index: _joined(batches)
            for index in range(len(loaders))
            if (batches := [batch for of_rank in everyones for batch in of_rank.get(index, ())])
        }
        if not rows:
            return None, {}
        apart = rows if len(loaders) > 1 else {}
        return broadcast(
            lambda: (self._score(_first_labels(rows)), {index: self._score(own) for index, own in apart.items()}), here
        )

    def _score(self, rows: Predicted) -> Scores:
        return score(self.schema, rows[0], split_of(self.schema, rows[1]))


def _joined(batches: list[Predicted]) -> Predicted:
    return np.concatenate([batch[0] for batch in batches]), np.concatenate([batch[1] for batch in batches])


def _first_labels(loaders: dict[int, Predicted]) -> Predicted:
    """The rows of all loaders, in which each task keeps the labels of the first that has any."""
    kept, is_taken = [], np.zeros(1, bool)
    for predictions, labels in loaders.values():
        kept.append((predictions, np.where(is_taken, np.nan, labels)))
        is_taken = is_taken | ~np.isnan(labels).all(0)
    return _joined(kept)


def _unpadded(batches: list[Predicted], loader: Any) -> list[Predicted]:
    """A `DistributedSampler` evens out the ranks' shares by ending the short ones with an item that another rank has."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    sampler = getattr(batch_sampler or loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return batches
    real_items = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]
    if batch_sampler is None:  # an item is a whole batch
        return batches[:real_items]
    predictions, labels = _joined(batches)
    rows_per_item, rest = divmod(len(labels), len(sampler))
    if rest or real_items >= len(sampler):  # the loader was cut short before its padding, or has none
        return batches
    return [(predictions[: real_items * rows_per_item], labels[: real_items * rows_per_item])]
