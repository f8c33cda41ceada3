"""Shares `model.seconds` among the runs of a blend's members.

Members take turns. Each may use half of the time that is left, and the last one all of it; most stop long before. Its
runs share that time, less what a run costs beside training. A member for which too little is left does not start,
unless it is the first for some target.
"""

import math
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from statistics import median_high

from rich.console import Console

from polytask.learners.folds import FoldPlan
from polytask.learners.job import Ended, Pace
from polytask.store.files import read_stored, write_stored

TRAINING_SHARE = 0.85  # of the budget; the rest blends, saves and scores
MEMBER_SHARE = 0.5
LEAST_SECONDS = 0.2  # of training, for one run
NO_TIME = "The time was up. Raise model.seconds."


class Clock:
    """Counts the seconds that a run has taken, those before it was resumed included. Make it once the table is read."""

    def __init__(self, run: Path, started: float) -> None:
        self.file = run / "clock.json"
        self.start = started - (read_stored(self.file)["seconds"] if self.file.exists() else 0)
        self.reading = time.monotonic() - started  # the table is read once more at the end

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def save(self) -> None:
        write_stored(self.file, {"seconds": self.seconds})


class Budget(Pace):
    def __init__(
        self, members: Mapping[str, FoldPlan], seconds: float, workers: int, clock: Clock, console: Console
    ) -> None:
        self.members, self.seconds, self.workers, self.clock, self.console = members, seconds, workers, clock, console
        self.queued_seconds = TRAINING_SHARE * seconds
        self.left_out: dict[str, str] = {}  # by member, the reason
        self._ended: dict[str, list[Ended]] = {name: [] for name in members}

    def schedule(self, runs: Collection[str]) -> Iterator[tuple[str, float]]:
        names = list(self.members)
        for at, (name, plan) in enumerate(self.members.items()):
            if to_do := [run for run in plan.runs if run in runs]:
                line = f"Model {at + 1} of {len(names)}: {name}, after {self.clock.seconds:.0f} s"
                self.console.out(line, highlight=False)
                earlier = [self.members[other] for other in names[:at] if other not in self.left_out]
                must_finish = not {target for other in earlier for target in other.targets}.issuperset(plan.targets)
                yield from self._runs_of(name, to_do, 1 if name == names[-1] else MEMBER_SHARE, must_finish)

    def record(self, run: str, ended: Ended) -> None:
        name = next(name for name, plan in self.members.items() if run in plan.runs)
        if ended.error:
            self.left_out.setdefault(name, ended.error)
        else:
            self._ended[name].append(ended)
        self.clock.save()

    def _runs_of(self, name: str, runs: list[str], share: float, must_finish: bool) -> Iterator[tuple[str, float]]:
        allowed = share * self._seconds_per_run(len(runs))
        for started, run in enumerate(runs):
            left = self._seconds_per_run(len(runs) - started)
            is_too_slow = any(ended.seconds > 2 * max(left, allowed) for ended in self._ended[name])
            is_too_late = not started and left < 2 * self._overhead() + LEAST_SECONDS
            if (is_too_slow or is_too_late) and not must_finish:
                self.left_out.setdefault(name, NO_TIME)
            if name in self.left_out:
                return
            yield run, max(min(allowed, left) - self._overhead(), LEAST_SECONDS)

    def _seconds_per_run(self, runs: int) -> float:
        """Returns how long each may take, for so many more runs to end in time."""
        end = min(TRAINING_SHARE * self.seconds, self.seconds - 2 * self.clock.reading)
        return (end - self.clock.seconds) / math.ceil(runs / self.workers)

    def _overhead(self) -> float:
        """Returns the median of what the runs so far took beside training."""
        costs = [run.seconds - run.training_seconds for runs in self._ended.values() for run in runs]
        return max(median_high(costs or [0]), 0)
