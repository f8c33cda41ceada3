"""The base class of all learners, and the way that one model is trained."""

import warnings
from collections.abc import Mapping, Sequence
from functools import wraps
from typing import Any, ClassVar

import torch

from polytask.core.devices import CPU
from polytask.core.errors import DataWarning, PolytaskError, listing, warn
from polytask.core.ranks import RankInfo
from polytask.core.settings import Record
from polytask.learners.explaining import column_metrics, with_background
from polytask.learners.job import Job, Trained, training_summary
from polytask.learners.refit import Refitter, as_refitted
from polytask.learners.settings import AnySettings, RunSettings
from polytask.learners.solved.base import Problem, Solved
from polytask.learners.solved.fitter import SolvingFitter
from polytask.predictor import Predictor
from polytask.rows.dataset import Predicted
from polytask.strategies import STRATEGIES, Traits
from polytask.tables.dataset import TableDataset
from polytask.tasks.base import Task
from polytask.trained.model import predictions_for
from polytask.trained.outputs import parameter_count
from polytask.training.stage import Fitter, StageResult
from polytask.training.targets import TARGET, title
from polytask.training.trainer import torch_settings

NO_BALANCING = {"weighting": {"name": "fixed"}, "gradients": {"name": "sum"}}
OF_NETWORKS = (
    *("encoder", "optimizer", "trainer", "callbacks", "monitor", "patience", "ema", "sparse_lr", "strategy.epochs"),
    *("data.batch_size", "data.unknown_rate"),
)


class Learner:
    """Makes a Predictor from data. A subclass in `LEARNERS` is a value of `model=`.

    A new learner defines `solve`. That serves `folds`, the portfolio of `auto`, `compare` and the strategies that take
    any model. Its keyword-only arguments are its settings under `model.`. If one is `seconds`, `auto` sets it.

    Attributes:
        needs: The method or flag of `Task` that a kind must define for this learner to fit it. None takes every kind.
        refusal: The message for tasks that it cannot fit.
        baseline: The model that `compare` sets it against, to see whether sharing helps. That is its own name for a
            baseline, and None for a model that is only a yardstick.
        shares: Whether its tasks learn from each other although it has no `baseline`.
        options: Further settings under `model.`, which it has in common with its family.
        own_folds: How many folds it makes where `folds` is not set. A learner that has any handles `folds` itself.
        streams: Whether it can train from shards on disk.
        varies_with_seed: Whether `compare` needs several seeds for a verdict on it.

    Example:
        ```python
        @LEARNERS.register("knn")
        @dataclass(kw_only=True)
        class NearestNeighbours(Learner):
            needs = "outputs_for_mean"
            neighbours: int = 15

            def solve(self, problem: Problem) -> Solved:
                return Solved(Neighbours.of(problem, self.neighbours), problem.schema)
        ```
    """

    needs: ClassVar[str | None] = None
    refusal: ClassVar[str] = "model={model} cannot fit this kind of task: {tasks}. Use a neural model."
    baseline: ClassVar[str | None] = None
    shares: ClassVar[bool] = False
    options: ClassVar[type[Record]] = Record
    own_folds: ClassVar[int] = 0
    streams: ClassVar[bool] = False
    varies_with_seed: ClassVar[bool] = False

    # Learning

    def learn(self, job: Job) -> Trained:
        """Lets the strategy train a model, and with `refit=true` train it again on the validation rows too."""
        settings, data = job.settings, job.data
        if reason := self.why_not(settings.model["name"], data.schema.targets):
            raise PolytaskError(reason)

        stages: dict[str, StageResult] = {}
        with torch_settings(settings.trainer), job.on_all_ranks():
            fitter = self.fitter(job, data, stages)
            if job.rounds:
                fitter = Refitter(fitter, lambda stage: job.rounds, {})
            validated = Predictor.of(STRATEGIES.build(settings.strategy, fitter), data.transform)
            final, final_data = validated, data
            if settings.refit and (with_val := _with_validation_rows(job)):
                again = Refitter(
                    self.fitter(job, with_val, stages), lambda stage: stages[stage].best_epochs, fitter.decisions
                )
                refitted = STRATEGIES.build(settings.strategy, again)
                final, final_data = Predictor.of(refitted, with_val.transform), with_val

        metrics = {"train": training_summary_of(final.module, stages), **fitter.report}
        if settings.importance:
            metrics |= column_metrics(with_background(validated, data.train), data.val, settings.seed, job.console)
        val = data.val if final is validated else as_refitted(data.val, final_data)
        held_out = {"val": Predicted(val, predictions_for(validated, data.val.rows.inputs))}
        return Trained(final, final_data, held_out, metrics)

    def fitter(self, job: Job, data: TableDataset, stages: dict[str, StageResult]) -> Fitter:
        """Returns what fits each stage of the strategy, and adds its result to `stages`."""
        settings = job.settings
        return SolvingFitter(
            data, self.solve, settings.model, settings.seed, job.folder / "stages", job.console, stages
        )

    def solve(self, problem: Problem) -> Solved:
        """Fits a module to encoded rows, in one go."""
        raise NotImplementedError(f"{type(self).__name__} must define `solve`.")

    def device(self, settings: RunSettings, rank: RankInfo) -> torch.device:
        """Returns the device that it trains on, or raises if this machine lacks that."""
        return CPU

    def folds_on(self, settings: RunSettings, data: TableDataset) -> int:
        """Returns the number of folds that these training rows are scored in."""
        return settings.folds

    # The tasks that it takes

    def takes(self, task: Task) -> bool:
        """Says whether it can fit this task."""
        return self.needs is None or task.defines(self.needs)

    def why_not(self, name: str, tasks: Sequence[Task]) -> str | None:
        """Returns the message for those of the tasks that it cannot fit, if there are any."""
        refused = [f"{task.name!r} ({task.kind})" for task in tasks if not self.takes(task)]
        return self.refusal.format(model=name, tasks=listing(refused, 5)) if refused else None

    # The settings that it takes

    def check(self, settings: RunSettings) -> None:
        """Raises a `PolytaskError` for settings that it cannot honour, before any data is read."""
        model = f"model={settings.model['name']}"
        refuse_tuning(settings)
        if settings.compile:
            raise PolytaskError(f"compile=true does not work with {model}. Remove one of them.")
        if settings.source:  # the model is that run's
            return
        given = {
            f"strategy={settings.strategy['name']}": Traits.of(settings.strategy["name"]).needs_network,
            f"weighting={settings.weighting['name']}": settings.weighting["name"] != "fixed",
            "weighting.eta": settings.weighting.get("eta"),
            f"gradients={settings.gradients['name']}": settings.gradients["name"] != "sum",
            title("optimizer", settings.optimizer): TARGET in settings.optimizer,
            title("scheduler", settings.scheduler): settings.scheduler.get("name") != "none",
            "scheduler.warmup": settings.scheduler.get("warmup"),
            "callbacks": settings.callbacks,
            "data.bias": settings.data["bias"],
            "data.streaming=true": settings.data["streaming"],
            "trainer=ddp": settings.has_several_ranks,
        }
        if setting := first_given(given):
            raise PolytaskError(f"{setting} is for neural models, and {model} is not one. Remove it.")

    def unread_settings(self) -> Sequence[str]:
        """Returns the keys that it never reads. A run that changes one of them is refused."""
        return OF_NETWORKS

    def replacements(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what it gets in place of the settings that it refuses, where it trains beside models that take them."""
        strategy, optimizer = values["strategy"], values["optimizer"]
        trainer = {key: value for key, value in values["trainer"].items() if key not in ("strategy", "num_nodes")}
        return {
            **NO_BALANCING,
            "strategy": {"name": "joint"} if Traits.of(strategy["name"]).needs_network else strategy,
            "optimizer": {"name": "adamw"} if TARGET in optimizer else optimizer,
            "scheduler": {"name": "none"},
            "callbacks": {},
            "compile": False,
            "trainer": trainer | {"devices": 1},
            "data": values["data"] | {"streaming": None},
        }

    def within(self, settings: AnySettings, seconds: float) -> AnySettings:
        """Returns the settings of a run that stops training after so long, if it can stop."""
        if "seconds" not in settings.model:
            return settings
        return settings.model_copy(update={"model": settings.model | {"seconds": seconds}})


class WrappingLearner(Learner):
    """The learner of a class from a lower layer, such as an architecture. Its settings are those of that class."""

    wrapped: ClassVar[Any]
    settings: dict[str, Any]

    @classmethod
    def around(cls, wrapped: Any) -> type[Learner]:
        @wraps(wrapped.__init__)  # the registry reads the settings from the signature
        def keep_settings(self: WrappingLearner, **settings: Any) -> None:
            self.settings = settings

        described = {"__doc__": wrapped.__doc__, "__module__": wrapped.__module__}
        return type(wrapped.__name__, (cls,), {"wrapped": wrapped, "__init__": keep_settings, **described})


def first_given(settings: Mapping[str, Any]) -> str | None:
    """Returns the first title whose value is set."""
    return next((setting for setting, value in settings.items() if value), None)


def refuse_tuning(settings: RunSettings) -> None:
    """Refuses a fine-tuned backbone, for a model without a shared trunk."""
    if tuned := settings.backbones.tuned:
        raise PolytaskError(
            f"encoder.{tuned[0]}.mode=finetune trains a trunk that a network's tasks share, and "
            f"model={settings.model['name']} has none. Use mode=features."
        )


def _with_validation_rows(job: Job) -> TableDataset | None:
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # all said once already
        data = job.prepare(train_on_val=True)
    if data.schema.groups == job.data.schema.groups:
        return data
    warn("The model is not refitted, since the later rows would add tasks. Remove those tasks' rows.")
    return None


def training_summary_of(module: torch.nn.Module, stages: Mapping[str, StageResult]) -> dict[str, Any]:
    return training_summary(
        parameter_count(module),
        epochs=sum(stage.epochs for stage in stages.values()),
        seconds=sum(stage.seconds for stage in stages.values()),
        rows=sum(stage.rows for stage in stages.values()),
        best_epochs={name: stage.best_epochs for name, stage in stages.items()},
        step_times=[(stage.seconds_per_step, stage.steps) for stage in stages.values()],
    )
