"""`folds=K`: the ordinary runs that it is made of, and what each hands back."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, listing
from polytask.core.files import atomic, damaged
from polytask.core.seeds import derive
from polytask.rows.dataset import Predicted
from polytask.store.files import current, stamped
from polytask.tables.dataset import TableDataset
from polytask.tables.spec import Fold
from polytask.tasks.base import Task

OUTPUTS = Path("predictions", "outputs.safetensors")
# The whole run does these once, with the rows of all folds.
LEFT_TO_THE_WHOLE: dict[str, Any] = {
    "folds": 0,
    "calibrate": False,
    "tune_thresholds": False,
    "logger": {"name": "csv"},
}


@dataclass(frozen=True)
class FoldPlan:
    """Runs by their folder's name under folds/. Only under a time split are the two sets different."""

    scored: dict[str, Settings]  # their test rows give the `cv` metrics
    members: dict[str, Settings]  # the saved model averages them

    @classmethod
    def of(cls, settings: Settings, prefix: str = "", first: int = 1) -> "FoldPlan":
        """The folds from number `first` on."""
        numbers = range(first, settings.folds + 1)
        scored = {f"{prefix}{number}": _one_fold(settings, number, member=False) for number in numbers}
        if settings.data["split"]["by"] != "time":
            return cls(scored, scored)
        return cls(scored, {f"{prefix}member-{number}": _one_fold(settings, number, member=True) for number in numbers})

    @property
    def runs(self) -> dict[str, Settings]:
        return self.scored | self.members


def _one_fold(settings: Settings, number: int, member: bool) -> Settings:
    """Each has a seed of its own, which makes their average better."""
    fold = Fold(count=settings.folds, number=number, member=member)
    changes = {"data": _with_fold(settings.data, fold), "seed": derive(settings.seed, "fold", number) % 2**31}
    return settings.model_copy(update=LEFT_TO_THE_WHOLE | changes)


def _with_fold(data: dict[str, Any], fold: Fold) -> dict[str, Any]:
    return data | {"split": data["split"] | {"fold": fold.model_dump()}, "streaming": False}


def data_settings(settings: Settings) -> dict[str, Any]:
    """Those with which a run prepares its own data. With folds, the rows of all folds are its training rows."""
    return _with_fold(settings.data, Fold(count=settings.fold_count)) if settings.fold_count else settings.data


def is_fold(settings: Settings) -> bool:
    return bool(settings.data["split"]["fold"])


def require_averageable(targets: tuple[Task, ...]) -> None:
    """Each fold scales its labels in its own way."""
    scaled = [each for each in targets if type(each).scaled_to is not Task.scaled_to]
    if lacking := [each for each in scaled if type(each).outputs_from is Task.outputs_from]:
        names = listing((f"{task.name!r} ({task.kind})" for task in lacking), 5)
        raise PolytaskError(f"folds cannot average this kind of task: {names}. Give the kind an `outputs_from`.")


@dataclass(frozen=True)
class FoldOutputs:
    """A fold's predictions for its labelled held-out rows, before they became columns."""

    ids: dict[str, np.ndarray]  # by split
    predictions: dict[str, np.ndarray]
    labelled: torch.Tensor  # each task's training rows that it could learn from

    @classmethod
    def of(cls, held_out: dict[str, Predicted], data: TableDataset) -> "FoldOutputs":
        kept = {name: rows.split.rows.observed.any(1).numpy() for name, rows in held_out.items()}
        ids = {name: rows.split.ids[kept[name]] for name, rows in held_out.items()}
        return cls(ids, {name: rows.predictions[kept[name]] for name, rows in held_out.items()}, _teaching_rows(data))

    def save(self, run: Path) -> None:
        arrays = stamped(OUTPUTS.name, {"labelled": self.labelled.numpy()})
        for name in self.ids:
            arrays |= {f"{name}.ids": self.ids[name], f"{name}.predictions": self.predictions[name]}
        with atomic(run / OUTPUTS) as scratch:
            scratch.write_bytes(safetensors.numpy.save({name: np.array(each) for name, each in arrays.items()}))

    @classmethod
    def read(cls, run: Path) -> "FoldOutputs":
        try:
            arrays = current(run / OUTPUTS, safetensors.numpy.load((run / OUTPUTS).read_bytes()))
            ids, predictions = (
                {name: arrays[f"{name}.{part}"] for name in ("val", "test")} for part in ("ids", "predictions")
            )
            return cls(ids, predictions, torch.tensor(arrays["labelled"]))
        except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
            raise damaged(run / OUTPUTS, error) from None


def _teaching_rows(data: TableDataset) -> torch.Tensor:
    """[T]: the labelled training rows that have weight. None count for a target whose labels are all the same."""
    rows = data.train.rows
    counted = rows.observed & (rows.weights > 0)
    values = np.ma.masked_array(data.train.values, ~counted.numpy())
    varies = torch.tensor(np.ma.filled(values.min(0) < values.max(0), False))
    return replace(rows, observed=counted & varies).labelled(data.schema.group_count)
