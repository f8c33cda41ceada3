"""What the run of one fold hands back to the run that it is a part of."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from polytask.core.files import atomic, damaged
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.store.files import current, stamped
from polytask.tables.dataset import TableDataset

OUTPUTS = Path("predictions", "outputs.safetensors")


@dataclass(frozen=True)
class FoldOutputs:
    """A fold's predictions for its labelled held-out rows, before they became columns."""

    ids: dict[str, np.ndarray]  # by split
    predictions: dict[str, np.ndarray]
    labelled: torch.Tensor  # each task's training rows that it could learn from

    @classmethod
    def of(cls, held_out: dict[str, Predicted], learned: Schema, data: TableDataset) -> "FoldOutputs":
        """Keeps the predictions for all targets of `data`. Those that `learned` lacks get 0, and no weight in a blend."""
        ids, predictions = {}, {}
        for name, split in (("val", data.val), ("test", data.test)):
            has_label = split.rows.observed.any(1).numpy()
            ids[name] = split.ids[has_label]
            predictions[name] = _for_all_targets(held_out[name].predictions[has_label], learned, data.schema)
        return cls(ids, predictions, _teaching_rows(data))

    def save(self, run: Path) -> None:
        arrays = stamped(OUTPUTS.name, {"labelled": self.labelled.numpy()})
        for name in self.ids:
            arrays |= {f"{name}.ids": self.ids[name], f"{name}.predictions": self.predictions[name]}
        with atomic(run / OUTPUTS) as scratch:
            scratch.write_bytes(safetensors.numpy.save({name: np.array(array) for name, array in arrays.items()}))

    @classmethod
    def read(cls, run: Path) -> "FoldOutputs":
        try:
            arrays = current(run / OUTPUTS, safetensors.numpy.load((run / OUTPUTS).read_bytes()))
            ids = {name: arrays[f"{name}.ids"] for name in ("val", "test")}
            predictions = {name: arrays[f"{name}.predictions"] for name in ids}
            return cls(ids, predictions, torch.tensor(arrays["labelled"]))
        except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
            raise damaged(run / OUTPUTS, error) from None


def _for_all_targets(predictions: np.ndarray, learned: Schema, whole: Schema) -> np.ndarray:
    names = [target.name for target in learned.targets]
    parts = dict(zip(names, np.split(predictions, learned.offsets[1:-1], 1), strict=True))
    return np.hstack([parts.get(target.name, np.zeros((len(predictions), target.width))) for target in whole.targets])


def _teaching_rows(data: TableDataset) -> torch.Tensor:
    """Counts each task's labelled training rows that have weight. None count where all its target's labels are equal."""
    rows = data.train.rows
    counted = rows.observed & (rows.weights > 0)
    values = np.ma.masked_array(data.train.values, ~counted.numpy())
    varies = torch.tensor(np.ma.filled(values.min(0) < values.max(0), False))
    return replace(rows, observed=counted & varies).labelled(data.schema.group_count)
