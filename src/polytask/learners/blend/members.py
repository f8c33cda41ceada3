"""Trains a blend's members in three waves: their first folds, their other folds, and the refits of those with weight."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from polytask.core.errors import PolytaskError, listing
from polytask.learners.blend.budget import Budget
from polytask.learners.blend.weighing import Weighed
from polytask.learners.folds import ALL_ROWS, FinishedFolds, FoldPlan
from polytask.learners.job import FoldRun, Job
from polytask.schema import Schema

ROWS_TO_JUDGE = 300  # in a first fold
REFIT_COST = 1.5  # in folds, which train on fewer rows
ADDS_NOTHING = "On the first fold, the blend was as good without it."


@dataclass(frozen=True)
class Members:
    job: Job
    plans: Mapping[str, FoldPlan]
    budget: Budget

    def train(self) -> tuple[Weighed, dict[str, FinishedFolds]]:
        """Returns the members that have all their folds, and by name those whose saved models have trained too."""
        first = {name: dict([next(iter(plan.scored.items()))]) for name, plan in self.plans.items()}
        self._execute(first)
        self._leave_out_the_idle(first)
        self._execute({name: plan.scored for name, plan in self.plans.items()})
        while True:  # until no member with weight has failed
            weighed = self._weighed({name: plan.scored for name, plan in self.plans.items()})
            wanted = weighed.with_weight | {weighed.best_apart} if self.job.settings.refit else weighed.with_weight
            self._execute({name: self._saved_runs(name, weighed) for name in self.plans if name in wanted})
            if not wanted & self.budget.left_out.keys():
                folder = self.job.folder / "folds"
                return weighed, {name: FinishedFolds(folder, self.plans[name]) for name in self.plans if name in wanted}

    def _execute(self, runs: Mapping[str, Mapping[str, FoldRun]]) -> None:
        """Gets the runs done, but for those that have been, and those of members that are left out."""
        budget = self.budget
        wave = {
            name: run
            for member, own in runs.items()
            for name, run in own.items()
            if name in budget.waiting and member not in budget.left_out
        }
        self.job.execute(wave, budget)
        budget.waiting -= wave.keys()
        trained = {name: plan for name, plan in self.plans.items() if name not in budget.left_out}
        require_a_member_for_each_target(self.job.data.schema, trained, budget.left_out)

    def _weighed(self, runs: Mapping[str, dict[str, FoldRun]]) -> Weighed:
        plans = {name: replace(plan, scored=runs[name], members={}) for name, plan in self.plans.items()}
        kept = [name for name in plans if name not in self.budget.left_out]
        return Weighed(self.job.data, {name: FinishedFolds(self.job.folder / "folds", plans[name]) for name in kept})

    def _leave_out_the_idle(self, first: Mapping[str, dict[str, FoldRun]]) -> None:
        """Judges by a fold with enough rows. One period says too little of the next, and a named member always trains."""
        has_more_folds = any(len(plan.scored) > 1 for plan in self.plans.values())
        if has_more_folds and self.job.data.train.times is None and not self.job.settings.model["portfolio"]:
            weighed = self._weighed(first)
            if len(weighed.rows.split) >= ROWS_TO_JUDGE:
                self.budget.left_out |= dict.fromkeys(weighed.idle_members(), ADDS_NOTHING)

    def _saved_runs(self, name: str, weighed: Weighed) -> dict[str, FoldRun]:
        """Returns the runs that make a member's saved models. A refit trains for as long as its folds did on average."""
        folds = weighed.members[name]
        rounds = _mean_rounds(folds, self.job.data.schema.groups)
        self.budget.for_refit[name] = REFIT_COST * max(training["seconds"] for training in folds.trainings.values())
        runs = self.plans[name].members.items()
        return {title: run._replace(rounds=rounds) if run.fold == ALL_ROWS else run for title, run in runs}


def _mean_rounds(folds: FinishedFolds, groups: Collection[str]) -> tuple[int, ...]:
    """Keeps a number for each task, if that is what the folds have. A fold that lacks a task cannot give those."""
    rounds = {name: training["best_epochs"]["joint"] for name, training in folds.trainings.items()}
    whole = [own for name, own in rounds.items() if not groups or folds.groups_of(name) == list(groups)]
    by_fold = np.array(whole) if len(set(map(len, whole))) == 1 else np.concatenate([*rounds.values()])[:, None]
    return tuple(map(round, by_fold.sum(0) / np.count_nonzero(by_fold, 0).clip(1)))  # 0 is for a task without labels


def require_a_member_for_each_target(
    schema: Schema, plans: Mapping[str, FoldPlan], left_out: Mapping[str, str]
) -> None:
    taken = {name for plan in plans.values() for name in plan.targets}
    if lacking := [repr(target.name) for target in schema.targets if target.name not in taken]:
        reasons = [f"Of {name}: {reason}" for name, reason in left_out.items()]
        fix = reasons[0] if reasons else "Add a network, such as ple, to model.portfolio."
        raise PolytaskError(f"None of the models could be trained for {listing(lacking, 5)}. {fix}")
