"""The settings of a run, as a learner sees them. `polytask.config.settings` adds the checks."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from polytask.core.settings import Location, Names
from polytask.pretrained.settings import Backbones
from polytask.training.distributed.devices import stated_devices
from polytask.training.settings import TrainingSettings
from polytask.training.targets import TARGET

MOST_FOLDS = 100
LOADERS = "loaders"  # the `data.name` of a run on loaders that Python was given


def are_loaders(data: Mapping[str, Any]) -> bool:
    """Says whether the settings under `data.` are those of a user's own loaders, and not of a table."""
    return TARGET in data or data.get("name") == LOADERS


class RunSettings(TrainingSettings):
    data: dict[str, Any]
    model: dict[str, Any]
    backbone: dict[str, Any] | None = None  # its `_target_`, for a run on loaders
    strategy: dict[str, Any]
    logger: dict[str, Any]
    plugins: Names
    tune_thresholds: bool
    importance: bool
    calibrate: bool | None
    folds: Annotated[int, Field(ge=0, le=MOST_FOLDS), BeforeValidator(lambda count: count or 0)] = 0
    init: Location | None = None
    combine: dict[str, Annotated[float, Field(allow_inf_nan=False)]] | None = None
    refit: bool  # last, since its default follows from the others

    @property
    def backbones(self) -> Backbones:
        return Backbones(**{role: self.encoder[role] for role in Backbones.model_fields if role in self.encoder})

    @property
    def has_several_ranks(self) -> bool:
        return self.trainer.get("strategy") == "ddp" or (stated_devices(self.trainer["devices"]) or 1) > 1

    @property
    def is_fold(self) -> bool:
        return not self.on_loaders and bool(self.data["split"]["fold"])

    @property
    def on_loaders(self) -> bool:
        return are_loaders(self.data)

    @property
    def source(self) -> str | None:
        """The folder of the trained model that this run starts from."""
        return self.init or self.strategy.get("source")

    @property
    def scoring_device(self) -> str:
        """The device for a model that this process has not trained itself."""
        return "cpu" if self.trainer["accelerator"] == "cpu" else "auto"


AnySettings = TypeVar("AnySettings", bound=RunSettings)
