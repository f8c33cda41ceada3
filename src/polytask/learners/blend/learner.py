"""Plans the runs of a blend's members, has them done, and weighs the members for each target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polytask.columns.base import role_named
from polytask.core.errors import PolytaskError, listing
from polytask.core.process import usable_threads
from polytask.core.settings import Names, Positive
from polytask.learners.base import Learner, first_given, refuse_tuning
from polytask.learners.blend.blending import blend_of
from polytask.learners.blend.budget import Budget, Clock
from polytask.learners.blend.portfolio import PORTFOLIO, named_models, portfolio_for
from polytask.learners.folds import FinishedFolds, FoldPlan, require_averageable
from polytask.learners.job import Job, Trained
from polytask.learners.registry import LEARNERS
from polytask.learners.settings import RunSettings
from polytask.nn import ENCODERS
from polytask.schema import Schema
from polytask.tables.dataset import TableDataset
from polytask.tables.folds import DEFAULT_FOLDS

HOLDOUT_FROM = 50_000  # labelled rows
HOLDOUT_FOLDS = 10  # of which a random holdout is one
WORTH_PROCESSES = 60  # seconds of budget; a process takes several to start
MOST_WORKERS = 16
FIXES = {
    "init": "Remove one of them: init continues one network.",
    "data.bias": "Name one network, such as model=ple.",
    "refit=true": "Remove it: between them, its folds train on all rows.",
    "importance=true": "Remove it, and call `importance` on the model with new rows.",
    "data.streaming=true": "Remove it, or name one network.",
    "data.split.val_start": "Remove it: each fold cuts its own.",
    "trainer.max_time": "Set model.seconds instead.",
}


@LEARNERS.register("auto")
@dataclass(kw_only=True)
class Blend(Learner):
    """A blend of several models, weighted for each task on out-of-fold predictions.

    Each member gets the tasks and the settings that it takes.
    """

    own_folds = DEFAULT_FOLDS
    varies_with_seed = True

    seconds: Positive = 600
    portfolio: Names = ()

    def learn(self, job: Job) -> Trained:
        schema = job.data.schema
        require_averageable(schema.targets)
        names, left_out = (self.portfolio, {}) if self.portfolio else portfolio_for(job.data)
        plans = {}
        for name, model in named_models(names, job.data.transform.conventions.rules).items():
            learner = LEARNERS.build(model)
            if taken := _targets_for(learner, schema):
                plans[name] = self._plan(job, learner, model, taken)
            else:
                left_out[name] = str(learner.why_not(name, schema.targets))
        _require_a_member_for_each_target(schema, plans, left_out)

        clock = Clock(job.folder, job.started)
        budget = Budget(plans, self.seconds, self._workers(job, list(plans)), clock, job.console)
        job.execute({name: run for plan in plans.values() for name, run in plan.runs.items()}, budget)
        clock.file.unlink(missing_ok=True)  # a finished run that is trained on gets the whole budget again

        left_out |= budget.left_out
        plans = {name: plan for name, plan in plans.items() if name not in left_out}
        _require_a_member_for_each_target(schema, plans, budget.left_out)
        members = {name: FinishedFolds(job.folder / "folds", plan) for name, plan in plans.items()}
        return blend_of(job, members, left_out)

    def folds_on(self, settings: RunSettings, data: TableDataset) -> int:
        """A large table has one holdout in place of folds, unless `folds` is set."""
        return settings.folds or (self.own_folds if data.labelled_rows < HOLDOUT_FROM else 0)

    def _plan(self, job: Job, learner: Learner, model: dict[str, Any], targets: tuple[str, ...]) -> FoldPlan:
        settings, first = job.settings, 1
        if not (folds := self.folds_on(settings, job.data)):  # the holdout is the last of several folds
            first = folds = HOLDOUT_FOLDS if settings.data["split"]["by"] == "random" else self.own_folds
        changes = learner.replacements(settings.model_dump()) | {"model": model, "folds": folds, "combine": None}
        return FoldPlan.of(settings.model_copy(update=changes), f"{model['name']}-", first, targets)

    def _workers(self, job: Job, names: Sequence[str]) -> int:
        """Takes one for each thread that can run. Another process knows only our components, and those of `plugins`."""
        schema = job.data.schema
        components = [
            *(type(target) for target in schema.targets),
            *(type(role_named(feature.role)) for feature in schema.features),
            *(LEARNERS[name] for name in names),
            ENCODERS[job.settings.encoder["name"]],
        ]
        are_known = all(part.__module__.startswith(("polytask.", *job.settings.plugins)) for part in components)
        is_worth_it = self.seconds >= WORTH_PROCESSES
        return min(usable_threads(), MOST_WORKERS) if are_known and is_worth_it and not job.callbacks else 1

    def check(self, settings: RunSettings) -> None:
        """Refuses what a blend cannot do, and a setting that none of its members takes."""
        data, strategy = settings.data, settings.strategy["name"]
        given = {
            f"strategy={strategy}": strategy != "joint",
            "init": settings.init,
            "data.bias": data["bias"],
            "refit=true": settings.refit,
            "importance=true": settings.importance,
            "data.streaming=true": data["streaming"],
            "data.split.val_start": data["split"]["val_start"],
            "trainer.max_time": settings.trainer.get("max_time"),
            "trainer=ddp": settings.has_several_ranks,
        }
        if setting := first_given(given):
            fix = FIXES.get(setting, "Remove it, or name one model.")
            raise PolytaskError(f"model={settings.model['name']} does not take {setting}. {fix}")
        refuse_tuning(settings)

        refusals = []
        for model in self._models():
            try:
                return LEARNERS.build(model).check(settings.model_copy(update={"model": model}))
            except PolytaskError as error:
                refusals.append(error)
        raise refusals[0]

    def unread_settings(self) -> Sequence[str]:
        first, *others = (LEARNERS.build(model).unread_settings() for model in self._models())
        return [key for key in first if all(key in unread for unread in others)]

    def replacements(self, values: Mapping[str, Any]) -> dict[str, Any]:
        of_members = min((LEARNERS.build(model).replacements(values) for model in self._models()), key=len)
        own = {"strategy": {"name": "joint"}, "refit": False, "importance": False}
        return of_members | own | {"data": values["data"] | {"streaming": None}}

    def _models(self) -> list[dict[str, Any]]:
        """Returns the models that it may try, before the table is known."""
        return list(named_models(self.portfolio or list(PORTFOLIO)).values())


def _targets_for(learner: Learner, schema: Schema) -> tuple[str, ...]:
    """Returns the targets that a learner takes. A funnel's step needs the steps before it."""
    chains = [[schema.targets[at] for at in chain] for chain in schema.chains]
    return tuple(steps[-1].name for steps in chains if all(map(learner.takes, steps)))


def _require_a_member_for_each_target(
    schema: Schema, plans: Mapping[str, FoldPlan], left_out: Mapping[str, str]
) -> None:
    taken = {name for plan in plans.values() for name in plan.targets}
    if lacking := [repr(target.name) for target in schema.targets if target.name not in taken]:
        reasons = [f"Of {name}: {reason}" for name, reason in left_out.items()]
        fix = reasons[0] if reasons else "Add a network, such as ple, to model.portfolio."
        raise PolytaskError(f"None of the models could be trained for {listing(lacking, 5)}. {fix}")
