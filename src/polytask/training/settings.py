"""Checks the settings that say how a network is built and trained."""

from typing import Annotated, Any, cast

from pydantic import AfterValidator, BeforeValidator, Field

from polytask.core.errors import PolytaskError
from polytask.core.settings import Count, Natural, Positive, Rate, Record
from polytask.nn import MODELS, Architecture
from polytask.nn.network import ModelOptions
from polytask.nn.sizing import checked_with_nulls
from polytask.objectives import GRADIENTS, WEIGHTINGS, Weighting
from polytask.objectives.gradients import GradientOptions
from polytask.training.optimizers import checked_optimizer
from polytask.training.schedulers import checked_scheduler
from polytask.training.targets import checked_callbacks
from polytask.training.trainer_keys import checked_trainer

MODULE_KEYS = {
    "seed",
    "monitor",
    "ema",
    "model",
    "weighting",
    "gradients",
    "optimizer",
    "scheduler",
}  # not the Trainer's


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
    gradients: Annotated[dict[str, Any], AfterValidator(lambda settings: GRADIENTS.check(settings, GradientOptions))]
    optimizer: Annotated[dict[str, Any], AfterValidator(checked_optimizer)]
    trainer: Annotated[dict[str, Any], AfterValidator(checked_trainer)]
    scheduler: Annotated[dict[str, Any], AfterValidator(checked_scheduler)] = Field(
        default={"name": "none"}, validate_default=True
    )
    callbacks: Annotated[dict[str, Any], BeforeValidator(checked_callbacks)] = Field(default_factory=dict)
    compile: bool = False

    @property
    def weighting_class(self) -> type[Weighting]:
        return cast(type[Weighting], WEIGHTINGS[self.weighting["name"]])

    @property
    def combines_gradients(self) -> bool:
        """Says whether the gradient method is more than the plain sum. One that is not installed is refused."""
        return GRADIENTS.build(self.gradients) is not None

    @property
    def needs_funnel(self) -> str | None:
        """Names the setting that needs a task with `given`, if there is one."""
        if cast(type[Architecture], MODELS[self.model["name"]]).needs_funnel:
            return f"model={self.model['name']}"
        return "model.entire_space=true" if self.model["entire_space"] else None

    def require_shared_parameters(self) -> None:
        """Refuses a method that acts on shared parameters, for a network that has none."""
        key = "gradients" if self.combines_gradients else "weighting" if self.weighting_class.needs_sharing else None
        if key and cast(type[Architecture], MODELS[self.model["name"]]).own_encoders:
            raise PolytaskError(
                f"{key}={getattr(self, key)['name']} acts on shared parameters, and model={self.model['name']} has none."
            )
