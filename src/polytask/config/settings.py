"""A run's settings, checked as a whole before any data is read."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationInfo, field_validator, model_validator

from polytask.config.loaders import check_run_on_loaders, checked_loaders
from polytask.core.errors import PolytaskError
from polytask.core.registry import Registry
from polytask.core.rules import Rules
from polytask.core.settings import checked
from polytask.learners import LEARNERS, Learner
from polytask.learners.settings import RunSettings, are_loaders
from polytask.nn import ENCODERS
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.pretrained.settings import Backbones
from polytask.strategies import STRATEGIES, Traits
from polytask.tables.catalogue import DATASETS
from polytask.tables.spec import TableSpec
from polytask.training.loggers import LOGGERS
from polytask.training.optimizers import OPTIMIZERS
from polytask.training.schedulers import SCHEDULERS
from polytask.training.targets import checked_component

COMPONENTS: dict[str, Registry[Any]] = {
    registry.kind: registry
    for registry in (DATASETS, ENCODERS, LEARNERS, WEIGHTINGS, GRADIENTS, STRATEGIES, OPTIMIZERS, SCHEDULERS, LOGGERS)
}
NEED_VALIDATION = ("refit", "importance")
NEED_HELD_OUT_ROWS = ("tune_thresholds", "calibrate")  # validation or out-of-fold rows


def _checked_data(settings: dict[str, Any]) -> dict[str, Any]:
    return checked_loaders(settings) if are_loaders(settings) else DATASETS.check(settings, TableSpec)


class Settings(RunSettings):
    data: Annotated[dict[str, Any], AfterValidator(_checked_data)]
    encoder: Annotated[dict[str, Any], AfterValidator(lambda settings: ENCODERS.check(settings, Backbones))]
    model: Annotated[dict[str, Any], AfterValidator(lambda settings: LEARNERS.check(settings))]
    strategy: Annotated[dict[str, Any], AfterValidator(lambda settings: STRATEGIES.check(settings))]
    logger: Annotated[dict[str, Any], AfterValidator(lambda settings: checked_component(LOGGERS, settings))]

    @field_validator("refit", mode="before")
    @classmethod
    def _refits_under_a_time_split(cls, refit: Any, info: ValidationInfo) -> Any:
        """Refits a blend, and a single model whose validation rows are the latest."""
        if refit is not None or not info.data.keys() >= {"data", "model", "folds"}:  # one of those is being refused
            return False if refit is None else refit
        if are_loaders(info.data["data"]):
            return False
        if LEARNERS[info.data["model"]["name"]].own_folds:
            return True
        data, has_folds = info.data["data"], info.data["folds"]
        cuts_validation_rows = (
            data["split"]["val"] != 0 and data["split"]["val_from"] == "train" and not data["val_path"]
        )
        return data["split"]["by"] == "time" and cuts_validation_rows and not has_folds and not data["streaming"]

    @classmethod
    def checked(cls, values: Any) -> Self:
        return checked(cls, values)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        """Refuses combinations of settings. The learner refuses those that depend on the model."""
        if self.on_loaders:
            check_run_on_loaders(self)
            return self
        if self.backbone:
            raise ValueError(
                f"backbone is for your own loaders, and data={self.data['name']} is a table. Name what builds the loaders in "
                "data._target_, or set encoder.text.model or encoder.image.model."
            )
        self.learner.check(self)
        self.require_foldable()
        strategy, traits = f"strategy={self.strategy['name']}", Traits.of(self.strategy["name"])
        needing = NEED_VALIDATION if self.fold_count else (*NEED_VALIDATION, *NEED_HELD_OUT_ROWS)
        validating = [f"{key}=true" for key in needing if getattr(self, key) and not self.learner.own_folds]
        validating += [strategy] * traits.needs_validation
        validating += ["scheduler=plateau"] * (self.scheduler.get("name") == "plateau")
        if validating and self.data["split"]["val"] == 0 and not self.data["val_path"]:
            raise ValueError(f"{validating[0]} needs validation rows, and data.split.val=0 leaves none.")
        if traits.needs_rows and self.data["streaming"]:
            raise ValueError(f"{strategy} needs the training rows in memory. Remove data.streaming=true.")
        if traits.needs_task_column and not self.data["task_column"]:
            raise ValueError(
                f"{strategy} learns from many tasks. Name the column that tells them apart in data.task_column."
            )
        if traits.new_heads and not self.strategy["source"]:
            raise ValueError(f"{strategy} starts from a trained model. Name its folder: strategy.source=RUN_DIR.")
        if self.init and not traits.takes_init:
            raise ValueError(f"init goes on training all tasks together, and {strategy} does not. Remove one of them.")
        if self.data["bias"] and (traits.needs_network or traits.fits_errors):
            raise ValueError(f"{strategy} cannot keep data.bias apart from the inputs. Remove one of them.")
        return self

    @model_validator(mode="after")
    def _with_the_strategys_activation(self) -> Self:
        if self.model.get("activation", "") is None:
            self.model["activation"] = Traits.of(self.strategy["name"]).activation
        return self

    @model_validator(mode="after")
    def _with_the_backbones_among_the_data_settings(self) -> Self:
        """Copies them there, since whatever prepares data is given only the settings under `data.`."""
        if not self.on_loaders:
            self.data["backbones"] = self.backbones.model_dump(mode="json") if self.backbones.changed else None
        return self

    @model_validator(mode="after")
    def _with_one_scale_where_needed(self) -> Self:
        """A meta-learner cannot know a new task's scale, and `model.scale=false` fits the labels as they are."""
        if Traits.of(self.strategy["name"]).needs_task_column or self.model.get("scale") is False:
            self.data["rules"]["tasks_scale_apart"] = False
        return self

    def in_logger_group(self, name: str) -> Self:
        """Names the group under which W&B shows the runs of a sweep or a comparison, unless the user has."""
        if self.logger.get("group", True):
            return self
        return self.model_copy(update={"logger": self.logger | {"group": os.environ.get("WANDB_RUN_GROUP") or name}})

    def with_rules(self, rules: Mapping[str, bool]) -> Self:
        """Returns these settings for going on with a run that began under `rules`."""
        if self.on_loaders:  # the rules are all about tables
            return self
        own = checked(Rules, rules)
        calibrate = self.calibrate if own.calibrates else bool(self.calibrate)
        return self.model_copy(update={"data": self.data | {"rules": own.model_dump()}, "calibrate": calibrate})

    def why_no_folds(self) -> str | None:
        """Says what rules out cross-validation, if anything does, with its fix."""
        if self.folds == 1:
            return "folds=1 leaves no rows to train on. Use 2 or more, or folds=0 for a single split."
        if Traits.of(self.strategy["name"]).needs_task_column:
            return (
                f"strategy={self.strategy['name']} makes a model that adapts to a new task, and an average of folds "
                "cannot. It is scored on held-out tasks already: remove folds."
            )
        if self.data["streaming"]:
            return "folds needs the rows in memory. Remove data.streaming=true, or folds."
        if self.data["split"]["val_start"] is not None:
            return "Each fold cuts its own validation rows. Remove data.split.val_start, or folds."
        if self.data["split"]["fold"]:
            return "These are the settings of one fold, which cannot have folds. Repeat the whole run instead."
        return None

    def require_foldable(self) -> None:
        if reason := self.fold_count and self.why_no_folds():
            raise PolytaskError(reason)

    @property
    def learner(self) -> Learner:
        return LEARNERS.build(self.model)

    @property
    def fold_count(self) -> int:
        """A blend has folds even where `folds` is not set."""
        return self.folds or LEARNERS[self.model["name"]].own_folds

    @property
    def streams(self) -> bool:
        """Says whether this run can train from shards on disk."""
        return LEARNERS[self.model["name"]].streams and not Traits.of(self.strategy["name"]).needs_rows
