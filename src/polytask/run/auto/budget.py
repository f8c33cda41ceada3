"""Getting the members' runs done within `model.seconds`.

Members take turns. Each may use half of the time that is left, and the last one all of it; most stop long before. Its
runs share that time, less what a run costs beside training. A member for which too little is left does not start.
"""

import math
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_high

from rich.console import Console

from polytask.config.models import is_network
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError
from polytask.run.auto.workers import Ended, TrainRun, work
from polytask.run.display import say
from polytask.run.folder import has_finished
from polytask.run.job import PlannedRun
from polytask.store.files import read_stored, write_stored

TRAINING_SHARE = 0.85  # of the budget; the rest blends, saves and scores
MEMBER_SHARE = 0.5
LEAST_SECONDS = 0.2  # of training, for one run
NO_TIME = "The time was up. Raise model.seconds."


class Clock:
    """The seconds that a run has taken, those before it was resumed included. Make it once the table is read."""

    def __init__(self, run: Path, started: float) -> None:
        self.file = run / "clock.json"
        self.start = started - (read_stored(self.file)["seconds"] if self.file.exists() else 0)
        self.reading = time.monotonic() - started  # the table is read once more at the end

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def save(self) -> None:
        write_stored(self.file, {"seconds": self.seconds})


def within(settings: Settings, seconds: float) -> Settings:
    """The settings of a run that stops training after so long. A linear model cannot."""
    if is_network(settings.model["name"]):
        return settings.model_copy(update={"trainer": settings.trainer | {"max_time": {"seconds": seconds}}})
    if "seconds" in settings.model:
        return settings.model_copy(update={"model": settings.model | {"seconds": seconds}})
    return settings


@dataclass
class Scheduler:
    folder: Path  # gets a subfolder for each run
    train_run: TrainRun
    pool: Executor
    workers: int
    clock: Clock
    budget: float
    console: Console
    left_out: dict[str, str] = field(default_factory=dict)
    _going: dict[Future[Ended], str] = field(default_factory=dict)  # with the member's name
    _ended: dict[str, list[Ended]] = field(default_factory=dict)

    def train(self, members: Mapping[str, Mapping[str, PlannedRun]]) -> dict[str, str]:
        """Returns why each member was left out, if it was."""
        for number, (name, runs) in enumerate(members.items(), 1):
            to_do = {run: each for run, each in runs.items() if not has_finished(self.folder / run, each.settings)}
            self._wait_for(self.workers - 1)
            has_a_model = number - 1 > len(self.left_out)
            if to_do:
                say(self.console, f"Model {number} of {len(members)}: {name}, after {self.clock.seconds:.0f} s")
                self._start(name, to_do, MEMBER_SHARE if number < len(members) else 1, must_finish=not has_a_model)
        self._wait_for(0)
        return self.left_out

    def _start(self, name: str, runs: Mapping[str, PlannedRun], share: float, must_finish: bool) -> None:
        allowed = share * self._seconds_each(len(runs))
        for started, (run, planned) in enumerate(runs.items()):
            self._wait_for(self.workers - 1)
            left = self._seconds_each(len(runs) - started)
            is_too_slow = any(each.seconds > 2 * max(left, allowed) for each in self._ended.get(name, []))
            is_too_late = not started and left < 2 * self._overhead() + LEAST_SECONDS
            if (is_too_slow or is_too_late) and not must_finish:
                self.left_out.setdefault(name, NO_TIME)
            if name in self.left_out:
                return
            settings = within(planned.settings, max(min(allowed, left) - self._overhead(), LEAST_SECONDS))
            arguments = (settings.model_dump(mode="json"), planned.prepared, self.folder / run)
            self._going[self.pool.submit(work, self.train_run, *arguments)] = name  # type: ignore[arg-type]

    def _seconds_each(self, runs: int) -> float:
        """For so many more runs to end in time."""
        end = min(TRAINING_SHARE * self.budget, self.budget - 2 * self.clock.reading)
        return (end - self.clock.seconds) / math.ceil(runs / self.workers)

    def _overhead(self) -> float:
        """The median of what the runs so far took beside training."""
        costs = [run.seconds - run.training_seconds for runs in self._ended.values() for run in runs]
        return max(median_high(costs or [0]), 0)

    def _wait_for(self, going: int) -> None:
        """Until at most so many runs are going."""
        while len(self._going) > going:
            for future in wait(self._going, return_when=FIRST_COMPLETED).done:
                name = self._going.pop(future)
                try:
                    ended = future.result()
                except PolytaskError as error:  # its process has died
                    ended = Ended(0, error=str(error))
                if ended.error:
                    self.left_out.setdefault(name, ended.error)
                else:
                    self._ended.setdefault(name, []).append(ended)
            self.clock.save()
