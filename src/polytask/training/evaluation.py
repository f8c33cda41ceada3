"""Scoring validation or test rows, each rank predicting its share."""

from collections.abc import Collection, Sequence

import numpy as np

from polytask.core.ranks import RankInfo, broadcast, gathered_objects
from polytask.data.dataset import Split
from polytask.metrics.scores import Scores, score
from polytask.nn.bias import as_logged
from polytask.nn.network import Network
from polytask.predictor.outputs import infer
from polytask.schema import Schema
from polytask.training.backbone import split_of

Predicted = tuple[np.ndarray, np.ndarray]  # a batch's predictions [B, O] and labels [B, S]


def predict_split(network: Network, split: Split, here: RankInfo) -> np.ndarray:
    """Predictions for all the rows of a table's split, which every rank holds."""
    share_size = -(-len(split) // here.ranks)
    own_rows = slice(here.rank * share_size, (here.rank + 1) * share_size)
    with as_logged(network):
        share = infer(network.schema, network, split.rows.inputs.take(own_rows))
    return np.concatenate(gathered_objects(share, here))


def score_batches(schema: Schema, batches: Sequence[Predicted], only: Collection[str] | None, here: RankInfo) -> Scores:
    """The scores over the batches that all ranks have taken from a user's loader."""
    everyones = [batch for own in gathered_objects(batches, here) for batch in own]
    predictions, labels = (np.concatenate(parts) for parts in zip(*everyones, strict=True))
    return broadcast(lambda: score(schema, predictions, split_of(schema, labels), only=only), here)
