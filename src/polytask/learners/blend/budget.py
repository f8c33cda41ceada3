"""Shares `model.seconds` among the runs of a blend's members.

Each member may use an equal share of the time that those before it will leave. Most stop long before, which leaves
more for the next. Its runs share that time, less what a run costs beside training. A member for which too little is left is left
out, unless it is the first for some target.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from statistics import fmean, median_high

from rich.console import Console

from polytask.core.errors import listing
from polytask.learners.folds import ALL_ROWS, FoldPlan
from polytask.learners.job import Ended, Pace
from polytask.store.files import read_stored, write_stored

TRAINING_SHARE = 0.85  # of the budget; the rest blends, saves and scores
WAVES = 3  # the first folds, the others and the refits, which follow each other however many workers there are
LEAST_SECONDS = 0.2  # of training, for one run
NO_TIME = "The time was up. Raise model.seconds."


class Clock:
    """Counts the seconds that a run has taken, those before it was resumed included."""

    def __init__(self, run: Path, started: float) -> None:
        self.file = run / "clock.json"
        self.start = started - (read_stored(self.file)["seconds"] if self.file.exists() else 0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def save(self) -> None:
        write_stored(self.file, {"seconds": self.seconds})


class Budget(Pace):
    def __init__(
        self, members: Mapping[str, FoldPlan], seconds: float, workers: int, clock: Clock, console: Console
    ) -> None:
        self.members, self.workers, self.clock, self.console = members, workers, clock, console
        self.end = TRAINING_SHARE * seconds
        self.queued_seconds = self.end / WAVES
        self.left_out: dict[str, str] = {}  # by member, the reason
        self.waiting = {run for plan in members.values() for run in plan.runs}
        self.for_refit: dict[str, float] = {}  # by member, the least time for training on all rows
        self._ended: dict[str, list[Ended]] = {name: [] for name in members}
        self._allowed: dict[str, float] = {}  # for each of a member's runs, as its first had

    def schedule(self, runs: Collection[str]) -> Iterator[tuple[str, float]]:
        for name, plan in self.members.items():
            if to_do := [run for run in plan.runs if run in runs]:
                rows = listing(plan.runs[run].fold for run in to_do)
                rows = f"fold{'s' * (len(to_do) > 1)} {rows}" if rows else "all rows"
                self.console.out(f"After {self.clock.seconds:.0f} s: {name} on {rows}", highlight=False)
            for run in to_do:
                seconds = self._seconds_for(name, is_refit=plan.runs[run].fold == ALL_ROWS)
                if name in self.left_out:
                    break
                self.waiting.discard(run)
                yield run, max(seconds - self._overhead(), LEAST_SECONDS)

    def record(self, run: str, ended: Ended) -> None:
        name = next(name for name, plan in self.members.items() if run in plan.runs)
        if ended.error:
            self.left_out.setdefault(name, ended.error)
        else:
            self._ended[name].append(ended)
        self.clock.save()

    def _seconds_for(self, name: str, is_refit: bool) -> float:
        """Returns how long a member's next run may take. If that is too short, the member is left out."""
        names = list(self.members)
        earlier = [other for other in names[: names.index(name)] if other not in self.left_out]
        left = self.end - self.clock.seconds
        promised = sum(self._expected(other) * self._runs_left(other) for other in earlier)
        possible = min((left * self.workers - promised) / max(self._runs_left(name), 1), left)
        least = 2 * self._overhead() + LEAST_SECONDS  # for a run to be worth starting
        share = max(possible / (len(names) - names.index(name)), least)
        allowed = self._allowed.setdefault(name, min(share, left / WAVES))

        is_too_slow = self._typical(name) > 2 * max(possible, allowed)
        is_too_late = not self._ended[name] and possible < least
        covered = {target for other in earlier for target in self.members[other].targets}
        if (is_too_slow or is_too_late) and not is_refit and covered.issuperset(self.members[name].targets):
            self.left_out.setdefault(name, NO_TIME)
        if is_refit:  # one that is cut short is not what was weighed
            return max(allowed, self.for_refit[name] + self._overhead())
        return min(allowed, possible)

    def _runs_left(self, name: str) -> int:
        return len(self.waiting & self.members[name].runs.keys())

    def _typical(self, name: str) -> float:
        return fmean([run.seconds for run in self._ended[name]] or [0])

    def _expected(self, name: str) -> float:
        """A member that has kept to its time so far will be told to allow for what a run costs beside training."""
        typical, allowed = self._typical(name), self._allowed.get(name, 0)
        return min(typical, allowed) if typical <= allowed + self._overhead() else typical

    def _overhead(self) -> float:
        """Returns the median of what the runs so far took beside training."""
        costs = [run.seconds - run.training_seconds for runs in self._ended.values() for run in runs]
        return max(median_high(costs or [0]), 0)
