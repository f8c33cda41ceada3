"""The settings that say how a network is built and trained."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from polytask.core.settings import Count, Natural, Positive, Rate, Record
from polytask.nn import MODELS
from polytask.nn.network import ModelOptions
from polytask.nn.sizing import checked_with_nulls
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.training.optimizers import OPTIMIZERS
from polytask.training.schedulers import checked_scheduler
from polytask.training.targets import checked_callbacks, checked_component
from polytask.training.trainer_keys import checked_trainer


class TrainingSettings(Record):
    seed: Natural
    monitor: str
    patience: Count | None
    ema: Rate
    sparse_lr: Positive
    encoder: dict[str, Any]
    model: Annotated[
        dict[str, Any], AfterValidator(lambda settings: checked_with_nulls(MODELS, settings, ModelOptions))
    ]
    weighting: Annotated[dict[str, Any], AfterValidator(lambda settings: WEIGHTINGS.check(settings))]
    gradients: Annotated[dict[str, Any], AfterValidator(lambda settings: GRADIENTS.check(settings))]
    optimizer: Annotated[dict[str, Any], AfterValidator(lambda settings: checked_component(OPTIMIZERS, settings))]
    trainer: Annotated[dict[str, Any], AfterValidator(checked_trainer)]
    scheduler: Annotated[dict[str, Any], AfterValidator(checked_scheduler)] = Field(
        default={"name": "none"}, validate_default=True
    )
    callbacks: Annotated[dict[str, Any], BeforeValidator(checked_callbacks)] = Field(default_factory=dict)
    compile: bool = False
