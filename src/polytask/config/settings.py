"""A run's settings, checked as a whole before any data is read."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from polytask.config.models import ALL_MODELS, is_blend, is_network
from polytask.core.registry import Registry
from polytask.core.rules import Rules
from polytask.core.settings import Location, Names, checked
from polytask.nn import ENCODERS, MODELS, Architecture
from polytask.objectives import GRADIENTS, WEIGHTINGS, Weighting
from polytask.pretrained.settings import Backbones
from polytask.strategies import STRATEGIES, Traits
from polytask.tables.catalogue import DATASETS
from polytask.tables.folds import DEFAULT_FOLDS
from polytask.tables.spec import TableSpec
from polytask.training.distributed.devices import stated_devices
from polytask.training.loggers import LOGGERS
from polytask.training.optimizers import OPTIMIZERS
from polytask.training.schedulers import SCHEDULERS
from polytask.training.settings import TrainingSettings
from polytask.training.targets import TARGET, checked_component, title

COMPONENTS: dict[str, Registry[Any]] = {
    registry.kind: registry
    for registry in (DATASETS, ENCODERS, ALL_MODELS, WEIGHTINGS, GRADIENTS, STRATEGIES, OPTIMIZERS, SCHEDULERS, LOGGERS)
}
MOST_FOLDS = 100
NEED_VALIDATION = ("refit", "importance")
NEED_HELD_OUT_ROWS = ("tune_thresholds", "calibrate")  # validation or out-of-fold rows


class Settings(TrainingSettings):
    data: Annotated[dict[str, Any], AfterValidator(lambda settings: DATASETS.check(settings, TableSpec))]
    encoder: Annotated[dict[str, Any], AfterValidator(lambda settings: ENCODERS.check(settings, Backbones))]
    model: Annotated[dict[str, Any], AfterValidator(lambda settings: ALL_MODELS.check(settings))]
    strategy: Annotated[dict[str, Any], AfterValidator(lambda settings: STRATEGIES.check(settings))]
    logger: Annotated[dict[str, Any], AfterValidator(lambda settings: checked_component(LOGGERS, settings))]
    plugins: Names
    tune_thresholds: bool
    importance: bool
    calibrate: bool | None
    folds: Annotated[int, Field(ge=0, le=MOST_FOLDS), BeforeValidator(lambda count: count or 0)] = 0
    init: Location | None = None
    combine: dict[str, Annotated[float, Field(allow_inf_nan=False)]] | None = None
    refit: bool  # last, since its default follows from the others

    @field_validator("refit", mode="before")
    @classmethod
    def _refits_under_a_time_split(cls, refit: Any, info: ValidationInfo) -> Any:
        """There the validation rows are the latest, and only a refit or the members of folds train on them."""
        if refit is not None or not info.data.keys() >= {"data", "model", "folds"}:  # one of those is being refused
            return False if refit is None else refit
        data, has_folds = info.data["data"], info.data["folds"] or is_blend(info.data["model"]["name"])
        cuts_validation_rows = (
            data["split"]["val"] != 0 and data["split"]["val_from"] == "train" and not data["val_path"]
        )
        return data["split"]["by"] == "time" and cuts_validation_rows and not has_folds and not data["streaming"]

    @classmethod
    def checked(cls, values: Any) -> Self:
        return checked(cls, values)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        """The one place that refuses combinations."""
        strategy, traits = f"strategy={self.strategy['name']}", Traits.of(self.strategy["name"])
        if is_blend(self.model["name"]):
            self._suits_blending()
        if self.backbones.tuned:
            self._suits_tuning()
        if reason := self.fold_count and self.why_no_folds():
            raise ValueError(reason)
        needing = NEED_VALIDATION if self.fold_count else (*NEED_VALIDATION, *NEED_HELD_OUT_ROWS)
        validating = [f"{key}=true" for key in needing if getattr(self, key)]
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
        if self.compile:
            self._suits_compiling()
        if self.source:  # the model is that run's
            return self
        if not is_network(self.model["name"]):
            return self._suits_solving(strategy if traits.needs_network else None)
        name = self.model["name"]
        model = cast(type[Architecture], MODELS[self.model["name"]])
        if (model.needs_funnel or self.model["entire_space"]) and not any(task["given"] for task in self.data["tasks"]):
            raise ValueError(
                f"{f'model={name}' if model.needs_funnel else 'model.entire_space=true'} needs a funnel. "
                "Say which task follows which: data.tasks=[click, {name: purchase, given: click}]."
            )
        if self.model["members"] > 1 and traits.needs_network:
            raise ValueError(f"{strategy} works on one network, and model.members makes several. Remove one of them.")
        balances = GRADIENTS.build(self.gradients) is not None  # also refuses a method that is not installed
        if balances and traits.one_task_a_step:
            raise ValueError(
                f"gradients={self.gradients['name']} combines the tasks of a step, and {strategy} has one task a step. "
                "Use gradients=sum."
            )
        if model.own_encoders and (balances or cast(type[Weighting], WEIGHTINGS[self.weighting["name"]]).needs_sharing):
            key = "gradients" if balances else "weighting"
            raise ValueError(
                f"{key}={getattr(self, key)['name']} acts on shared parameters, and model={name} has none."
            )
        return self

    @model_validator(mode="after")
    def _with_the_strategys_activation(self) -> Self:
        if self.model.get("activation", "") is None:
            self.model["activation"] = Traits.of(self.strategy["name"]).activation
        return self

    @model_validator(mode="after")
    def _with_the_backbones_among_the_data_settings(self) -> Self:
        """Whatever prepares data is given only those."""
        self.data["backbones"] = self.backbones.model_dump(mode="json") if self.backbones.changed else None
        return self

    @model_validator(mode="after")
    def _with_one_scale_where_needed(self) -> Self:
        """A meta-learner cannot know a new task's scale, and `model.scale=false` fits the labels as they are."""
        if Traits.of(self.strategy["name"]).needs_task_column or self.model.get("scale") is False:
            self.data["rules"]["tasks_scale_apart"] = False
        return self

    def with_rules(self, rules: Mapping[str, bool]) -> Self:
        """These settings for going on with a run that began under `rules`."""
        own = checked(Rules, rules)
        calibrate = self.calibrate if own.calibrates else bool(self.calibrate)
        return self.model_copy(update={"data": self.data | {"rules": own.model_dump()}, "calibrate": calibrate})

    def why_no_folds(self) -> str | None:
        """What rules out cross-validation, with its fix."""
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

    def _suits_blending(self) -> None:
        name = f"model={self.model['name']}"
        for setting, given, fix in (
            (f"strategy={self.strategy['name']}", self.strategy["name"] != "joint", "Remove it, or name one model."),
            ("init", self.init, "Remove one of them: init continues one network."),
            ("data.bias", self.data["bias"], "Name one network, such as model=ple."),
            ("refit=true", self.refit, "Remove it: between them, its folds train on all rows."),
            ("importance=true", self.importance, "Remove it, and call `importance` on the model with new rows."),
            ("data.streaming=true", self.data["streaming"], "Remove it, or name one network."),
            ("data.split.val_start", self.data["split"]["val_start"], "Remove it: each fold cuts its own."),
            ("trainer.max_time", self.trainer.get("max_time"), "Set model.seconds instead."),
        ):
            if given:
                raise ValueError(f"{name} does not take {setting}. {fix}")

    def _suits_tuning(self) -> None:
        name, setting = self.model["name"], f"encoder.{self.backbones.tuned[0]}.mode=finetune"
        if not is_network(name) or cast(type[Architecture], MODELS[name]).own_encoders:
            raise ValueError(
                f"{setting} trains a trunk that a network's tasks share, and model={name} has none. Use mode=features."
            )
        if Traits.of(self.strategy["name"]).needs_network:
            raise ValueError(f"{setting} does not work with strategy={self.strategy['name']}. Use mode=features.")

    def _suits_compiling(self) -> None:
        weighting = cast(type[Weighting], WEIGHTINGS[self.weighting["name"]])
        for setting, given in {
            f"model={self.model['name']}": not is_network(self.model["name"]),
            f"strategy={self.strategy['name']}": Traits.of(self.strategy["name"]).needs_network,
            f"gradients={self.gradients['name']}": GRADIENTS.build(self.gradients) is not None,
            f"weighting={self.weighting['name']}": weighting.needs_sharing,
            "a fine-tuned encoder": self.backbones.tuned,
            "several devices": self.has_several_ranks,
        }.items():
            if given:
                raise ValueError(f"compile=true does not work with {setting}. Remove one of them.")

    def _suits_solving(self, strategy: str | None) -> Self:
        for setting, given in {
            strategy: strategy,
            f"weighting={self.weighting['name']}": self.weighting["name"] != "fixed",
            "weighting.eta": self.weighting.get("eta"),
            f"gradients={self.gradients['name']}": self.gradients["name"] != "sum",
            title("optimizer", self.optimizer): TARGET in self.optimizer,
            title("scheduler", self.scheduler): self.scheduler.get("name") != "none",
            "scheduler.warmup": self.scheduler.get("warmup"),
            "callbacks": self.callbacks,
            "data.bias": self.data["bias"],
            "data.streaming=true": self.data["streaming"],
            "trainer=ddp": self.has_several_ranks,
        }.items():
            if given:
                raise ValueError(
                    f"{setting} is for neural models, and model={self.model['name']} is not one. Remove it."
                )
        return self

    @property
    def backbones(self) -> Backbones:
        return Backbones(**{role: self.encoder[role] for role in Backbones.model_fields if role in self.encoder})

    @property
    def has_several_ranks(self) -> bool:
        return self.trainer.get("strategy") == "ddp" or (stated_devices(self.trainer["devices"]) or 1) > 1

    @property
    def source(self) -> str | None:
        """The folder of the trained model that this run starts from."""
        return self.init or self.strategy.get("source")

    @property
    def fold_count(self) -> int:
        """A blend has folds even where `folds` is not set."""
        return self.folds or (DEFAULT_FOLDS if is_blend(self.model["name"]) else 0)

    @property
    def scoring_device(self) -> str:
        """For a model that this process has not trained itself."""
        return "cpu" if self.trainer["accelerator"] == "cpu" else "auto"

    @property
    def streams(self) -> bool:
        """Whether this run can train from shards on disk."""
        return is_network(self.model["name"]) and not Traits.of(self.strategy["name"]).needs_rows
