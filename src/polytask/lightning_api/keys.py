"""Says which settings the constructors of `MultiTaskModule` take, and where any other belongs."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from polytask.core.errors import PolytaskError, suggest
from polytask.nn import MODELS
from polytask.training.module import TrainingModule
from polytask.training.stage import Stage

Module = TypeVar("Module", bound=TrainingModule)

JOINT = Stage("joint")  # named as in `polytask.fit`, which then draws the same weights and batches
BACKBONE_KEYS = ("model", "weighting", "gradients", "optimizer", "scheduler", "seed", "monitor", "ema", "plugins")
TABLE_KEYS = (*BACKBONE_KEYS, "encoder", "sparse_lr")
TRAINER_KEYS = ("trainer", "callbacks", "logger", "patience")


def require_keys(given: Iterable[str], valid: Sequence[str]) -> None:
    if wrong := [key for key in (name.partition(".")[0] for name in given) if key not in valid]:
        raise PolytaskError(f"{wrong[0]} is not a setting of this module. {_where_it_belongs(wrong[0], valid)}")


def require_network(name: str) -> None:
    if name not in MODELS.names():
        raise PolytaskError(f"model={name} is not a neural model, so no Trainer trains it. Use polytask.fit.")


def _where_it_belongs(key: str, valid: Sequence[str]) -> str:
    from polytask.config.settings import Settings  # table code, which a backbone needs only for this message
    from polytask.tables.spec import TableSpec

    if key in TRAINER_KEYS:
        return "Set that on your Trainer and its callbacks."
    if key in TableSpec.model_fields:
        return "Set that on the TableDataModule or your loader."
    if key in TABLE_KEYS:
        return "It is for tables; the backbone is the encoder here."
    return "Use polytask.fit for that." if key in Settings.model_fields else suggest(key, valid)
