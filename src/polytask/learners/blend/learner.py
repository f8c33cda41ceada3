"""Plans the runs of a blend's members, has them done, and weighs the members for each target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polytask.columns.base import role_named
from polytask.core.errors import PolytaskError
from polytask.core.process import usable_threads
from polytask.core.settings import Names, Positive
from polytask.learners.base import Learner, first_given, refuse_tuning
from polytask.learners.blend.budget import Budget, Clock
from polytask.learners.blend.distilling import distilled
from polytask.learners.blend.members import Members, require_a_member_for_each_target
from polytask.learners.blend.portfolio import PORTFOLIO, for_any_target, named_models, portfolio_for, with_large_steps
from polytask.learners.blend.weighing import Weighed
from polytask.learners.folds import (
    ALL_ROWS,
    FinishedFolds,
    FoldPlan,
    averaged_folds,
    require_averageable,
    training_metrics,
)
from polytask.learners.job import Job, Trained
from polytask.learners.registry import LEARNERS
from polytask.learners.settings import RunSettings
from polytask.metrics.values import main_value
from polytask.nn import ENCODERS
from polytask.schema import Schema
from polytask.tables.dataset import TableDataset
from polytask.tables.folds import DEFAULT_FOLDS

HOLDOUT_FROM = 50_000  # labelled rows
HOLDOUT_FOLDS = 10  # of which a random holdout is one
FIRST_FORWARD_FOLD = 3  # those before it train on too few rows to tell which model suits them all
TEACHING_SHARE = 0.6  # of the budget, for a blend that is then distilled
WORTH_PROCESSES = 60  # seconds of budget; a process takes several to start
MOST_WORKERS = 16
FIXES = {
    "init": "Remove one of them: init continues one network.",
    "data.bias": "Name one network, such as model=ple.",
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
    distil: bool = False

    def learn(self, job: Job) -> Trained:
        require_averageable(job.data.schema.targets)
        plans, left_out = self._plans(job)
        clock, seconds = Clock(job.folder, job.started), self.seconds * (TEACHING_SHARE if self.distil else 1)
        budget = Budget(plans, seconds, self._workers(job, list(plans)), clock, job.console)
        weighed, saved = Members(job, plans, budget).train()

        weights = dict(zip(weighed.members, weighed.weights, strict=True))
        kept = [name for name in saved if weights[name].any()]
        model, data = averaged_folds(job, [saved[name] for name in kept], np.stack([weights[name] for name in kept]))
        blend = weighed.summary() | {"left_out": left_out | budget.left_out, "apart": _apart(weighed, saved)}
        held_out = (weighed if data is job.data else Weighed(data, weighed.members)).held_out()
        metrics = {"train": training_metrics(list({**weighed.members, **saved}.values()), model), "blend": blend}
        trained = Trained(model, data, held_out, metrics)
        if self.distil:
            trained = distilled(job, trained, weighed, self.seconds - seconds)
        clock.file.unlink(missing_ok=True)  # a finished run that is trained on gets the whole budget again
        return trained

    def folds_on(self, settings: RunSettings, data: TableDataset) -> int:
        """A large table has one holdout in place of folds, unless `folds` is set."""
        return settings.folds or (self.own_folds if data.labelled_rows < HOLDOUT_FROM else 0)

    def _plans(self, job: Job) -> tuple[dict[str, FoldPlan], dict[str, str]]:
        """Returns each member's runs, and the reason for each that has none."""
        data, plans = job.data, {}
        names, left_out = (self.portfolio, {}) if self.portfolio else portfolio_for(data)
        for name, model in named_models(names, data).items():
            learner = LEARNERS.build(model)
            wanted = [
                at for at in range(len(data.schema.targets)) if self.portfolio or PORTFOLIO[name].is_for(data, at)
            ]
            if taken := _targets_for(learner, data.schema, wanted):
                plans[name] = self._plan(job, learner, model, taken)
            elif self.portfolio or PORTFOLIO[name].is_for is for_any_target:
                left_out[name] = str(learner.why_not(name, data.schema.targets))
        require_a_member_for_each_target(data.schema, plans, left_out)
        return plans, left_out

    def _plan(self, job: Job, learner: Learner, model: dict[str, Any], targets: tuple[str, ...]) -> FoldPlan:
        settings, by, first = with_large_steps(job.settings, job.data), job.settings.data["split"]["by"], 1
        if not (folds := self.folds_on(settings, job.data)):  # the holdout is the last of several folds
            first = folds = HOLDOUT_FOLDS if by == "random" else self.own_folds
        elif by == "time" and settings.refit and not settings.folds:
            first = FIRST_FORWARD_FOLD
        changes = learner.replacements(settings.model_dump()) | {"model": model, "folds": folds, "combine": None}
        return FoldPlan.of(settings.model_copy(update=changes), f"{model['name']}-", first, targets, settings.refit)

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
            "importance=true": settings.importance,
            "data.streaming=true": data["streaming"],
            "data.split.val_start": data["split"]["val_start"],
            "trainer.max_time": settings.trainer.get("max_time"),
            "trainer=ddp": settings.has_several_ranks,
        }
        if setting := first_given(given):
            fix = FIXES.get(setting, "Remove it, or name one model.")
            raise PolytaskError(f"model={settings.model['name']} does not take {setting}. {fix}")
        if self.distil and not settings.refit:
            raise PolytaskError("model.distil=true is taught by members that have seen all rows. Remove refit=false.")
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
        own = {"strategy": {"name": "joint"}, "importance": False}
        return of_members | own | {"data": values["data"] | {"streaming": None}}

    def _models(self) -> list[dict[str, Any]]:
        """Returns the models that it may try, before the table is known."""
        return list(named_models(self.portfolio or list(PORTFOLIO)).values())


def _targets_for(learner: Learner, schema: Schema, wanted: Sequence[int]) -> tuple[str, ...]:
    """Returns those of the wanted targets that a learner takes. A funnel's step needs the steps before it."""
    chains = [schema.chains[at] for at in wanted]
    taken = {at for chain in chains if all(learner.takes(schema.targets[step]) for step in chain) for at in chain}
    return tuple(schema.targets[at].name for at in sorted(taken))


def _apart(weighed: Weighed, saved: Mapping[str, FinishedFolds]) -> dict[str, Any] | None:
    """Gives each task's main metric under the best member that shares nothing. Only a refit has scored the test rows."""
    if not (name := weighed.best_apart):
        return None
    splits = {"val" if weighed.held_out_blend.folds is None else "cv": weighed.scores[name].tasks}
    for run, planned in saved[name].plan.members.items() if name in saved else ():
        if planned.fold == ALL_ROWS:
            splits["test"] = saved[name].metrics[run]["test"]
    values = {split: {task: main_value(own) for task, own in tasks.items()} for split, tasks in splits.items()}
    return {"member": name, **values}
