"""The settings of a run, as a learner sees them. `polytask.config.settings` adds the checks."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from polytask.core.settings import Location, Names
from polytask.pretrained.settings import Backbones
from polytask.training.distributed.devices import stated_devices
from polytask.training.settings import TrainingSettings

MOST_FOLDS = 100


class RunSettings(TrainingSettings):
    data: dict[str, Any]
    model: dict[str, Any]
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
        return bool(self.data["split"]["fold"])

    @property
    def source(self) -> str | None:
        """The folder of the trained model that this run starts from."""
        return self.init or self.strategy.get("source")

    @property
    def scoring_device(self) -> str:
        """The device for a model that this process has not trained itself."""
        return "cpu" if self.trainer["accelerator"] == "cpu" else "auto"


AnySettings = TypeVar("AnySettings", bound=RunSettings)
