"""torch-rechub's DIN and PLE, with its own trainers and the sizes of its examples, on rows as polytask encodes them.

Each keeps the epoch with the best validation AUC.
"""

import contextlib
import io
import time
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models.multi_task import PLE
from torch_rechub.models.ranking import DIN
from torch_rechub.trainers import CTRTrainer, MTLTrainer
from torch_rechub.utils.data import TorchDataset

from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.dataset import TableDataset

EMBEDDING, BATCH, MOST_EPOCHS, PATIENCE = 16, 1024, 30, 2


class Fitted(NamedTuple):
    predictions: np.ndarray  # [N, tasks] for the test rows
    rows_per_second: float


def _columns(schema: Schema, split: Split) -> dict[str, np.ndarray]:
    """By each feature's title. Slots count from 1, since 0 is the padding."""
    columns = {}
    for feature in schema.features:
        cells = split.rows.inputs[feature.input][:, schema.position(feature)].numpy()
        cells = np.nan_to_num(cells).clip(-5, 5) if feature.input == "numeric" else cells + 1
        columns[feature.title] = cells if feature.items else cells[:, 0]
    return columns


def _features(schema: Schema) -> dict[str, Any]:
    def of(feature: Any) -> Any:
        if feature.input == "numeric":
            return DenseFeature(feature.title)
        if not feature.items:
            return SparseFeature(feature.title, feature.slots + 1, EMBEDDING)
        pooling = "concat" if feature.like else "mean"
        return SequenceFeature(feature.title, feature.slots + 1, EMBEDDING, pooling, feature.like, padding_idx=0)

    return {feature.title: of(feature) for feature in schema.features}


def _fit(model: Any, trainer: Any, data: TableDataset, judged: list[int]) -> Fitted:
    """`judged` are the tasks whose mean AUC picks the epoch."""

    def predicted(split: Split) -> np.ndarray:
        with torch.no_grad():
            columns = {name: torch.tensor(cells) for name, cells in _columns(data.schema, split).items()}
            return np.asarray(model.eval()(columns).view(len(split), -1).numpy())

    loader = DataLoader(
        TorchDataset(_columns(data.schema, data.train), data.train.rows.labels.squeeze(1).numpy()), BATCH, shuffle=True
    )
    aucs, seconds, best = [], 0.0, None
    while len(aucs) < MOST_EPOCHS and (not aucs or len(aucs) - np.argmax(aucs) <= PATIENCE):
        start = time.perf_counter()
        with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
            trainer.train_one_epoch(loader)
        seconds += time.perf_counter() - start
        aucs.append(roc_auc_score(data.val.values[:, judged], predicted(data.val)[:, judged]))
        best = deepcopy(model.state_dict()) if aucs[-1] == max(aucs) else best
    model.load_state_dict(best)
    return Fitted(predicted(data.test), len(aucs) * len(data.train) / seconds)


def din(data: TableDataset, sequence: str) -> Fitted:
    torch.manual_seed(0)
    features = _features(data.schema)
    history, item = features.pop(sequence), features.pop(str(data.schema.feature(sequence).like))
    model = DIN(list(features.values()), [history], [item], {"dims": [256, 128]}, {"dims": [36]})
    return _fit(model, CTRTrainer(model), data, [0])


def ple(data: TableDataset, judged: list[int]) -> Fitted:
    torch.manual_seed(0)
    kinds = ["classification" if task.has_classes else "regression" for task in data.schema.tasks]
    features = list(_features(data.schema).values())
    model = PLE(features, kinds, 1, 2, 1, {"dims": [64]}, [{"dims": [32]}] * len(kinds))
    return _fit(model, MTLTrainer(model, kinds), data, judged)
