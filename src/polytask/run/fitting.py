"""The part of a run that every rank does: get the data, and let the strategy train."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from torch import distributed

from polytask.config.families import is_network
from polytask.config.settings import Settings
from polytask.core.devices import CPU
from polytask.core.errors import DataWarning, PolytaskError, warn
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import RankInfo, connected
from polytask.core.scratch import scratch_folder
from polytask.core.settings import Record
from polytask.data.catalogue import open_dataset
from polytask.data.continuing import Base
from polytask.data.dataset import Dataset, Split
from polytask.data.storage.cache import prepare_or_reuse
from polytask.data.storage.fingerprint import difference
from polytask.data.storage.prepared import load_dataset, save_dataset
from polytask.nn.network import Network
from polytask.predictor import Predictor, load
from polytask.run.display import say
from polytask.run.refit import Refitter
from polytask.run.team import Team
from polytask.solving.learner import SolvingLearner
from polytask.stage import StageResult
from polytask.strategies import STRATEGIES, Traits
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import device_for, on_gpus
from polytask.training.learner import NeuralLearner
from polytask.training.loggers import Tracker
from polytask.training.trainer import torch_settings


class Job(Record):
    """All that a rank needs to know of a run."""

    settings: Settings
    path: Path
    resume: bool = False
    streamed: bool | None = None  # as it was before, since that decides the order of the rows
    format1: bool = False  # the run began under that format, and its data is prepared as it was then
    prepared: Path | None = None  # a folder with the data, where several runs share it


@dataclass(frozen=True)
class Fitted:
    validated: Predictor
    final: Predictor  # another one after a refit
    test: Split  # as `final` encodes it
    report: dict[str, Any]
    results: dict[str, StageResult]


class Fitting(ExitStack):
    def __init__(
        self,
        job: Job,
        team: Team | None,
        interrupts: Interrupts,
        frames: Mapping[str, Any] | None = None,
        tracker: Tracker | None = None,
        console: Console | None = None,
        callbacks: CallbackObjects | None = None,
    ) -> None:
        super().__init__()
        self.callbacks = callbacks or CallbackObjects()
        self.job, self.settings, self.team, self.interrupts = job, job.settings, team, interrupts
        self.frames, self.tracker, self.console = frames or {}, tracker or Tracker(), console or Console(quiet=True)
        self.results: dict[str, StageResult] = {}
        self.base = self._take_over(load(source, "cpu")) if (source := self.settings.strategy.get("source")) else None
        neural, here = is_network(self.settings.model["name"]), team.place if team else RankInfo()
        self.device = device_for(self.settings.trainer, here) if neural else CPU

    def __enter__(self) -> Self:
        if self.team and self.team.place.rank == 0:
            self.team.post("job", self.job.model_dump(mode="json"))
        return self

    def _take_over(self, source: Predictor) -> Base:
        """A run that starts from a model has that model's encoder and architecture, whatever the config says."""
        if not isinstance(source.module, Network):
            raise PolytaskError(
                f"The model in {self.settings.strategy['source']} is not a single network, so it cannot be trained on."
            )
        own = {key: value for key, value in source.module.settings.items() if key in ("encoder", "model")}
        self.settings = self.settings.model_copy(update=own)
        say(self.console, f"Continuing the model in {self.settings.strategy['source']}, with its own architecture.")
        return Base(source.schema, source.transform, not Traits.of(self.settings.strategy["name"]).new_heads)

    def prepare(self, train_on_val: bool = False) -> Dataset:
        """Once per node: its first rank does the work, and all its ranks map the result into memory."""
        if self.job.prepared and not train_on_val:
            data, messages = load_dataset(self.job.prepared)
            for message in messages:
                warn(message)
            return data
        if not self.team:
            return self._prepared_in(self._scratch(), train_on_val)
        here, key = self.team.place, f"data/{train_on_val}"
        if here.local_rank == 0:
            save_dataset(folder := self._scratch(), data := self._prepared_in(folder, train_on_val))
            self.team.post(f"{key}/{here.node}", [str(folder), data.fingerprint])
        nodes = [self.team.wait(f"{key}/{node}") for node in range(here.ranks // here.per_node)]
        for node, (_, found) in enumerate(nodes):
            if found != nodes[0][1]:
                change = difference(nodes[0][1], found) or "one streams and one does not"
                raise PolytaskError(f"Nodes 0 and {node} read different data: {change}. Give them the same files.")
        return load_dataset(Path(nodes[here.node][0]))[0]

    def _scratch(self) -> Path:
        return self.enter_context(scratch_folder())

    def _prepared_in(self, scratch: Path, train_on_val: bool) -> Dataset:
        streamed = self.job.streamed if self.settings.streams else False
        streaming = {} if streamed is None else {"streaming": streamed}
        spec, frames = open_dataset(self.settings.data | streaming, self.frames, self.job.format1)
        return prepare_or_reuse(spec, frames, scratch, train_on_val=train_on_val, base=self.base)

    def fit(self, data: Dataset) -> Fitted:
        with torch_settings(self.settings.trainer), ExitStack() as stack:
            if self.team:
                self.team.post(f"ready/{self.team.place.rank}", True)
                for rank in range(self.team.place.ranks):
                    self.team.wait(f"ready/{rank}")
                store = distributed.PrefixStore("group", self.team.page)
                stack.enter_context(connected(self.team.place, store, on_gpus(self.settings.trainer)))
            learner = self._learner(data)
            validated = final = STRATEGIES.build(self.settings.strategy, learner)
            if self.settings.refit:
                with warnings.catch_warnings(action="ignore", category=DataWarning):  # all said once already
                    data = self.prepare(train_on_val=True)
                if data.schema.groups != learner.data.schema.groups:
                    raise PolytaskError("refit=true would add tasks that only validation rows have. Remove those rows.")
                final = STRATEGIES.build(self.settings.strategy, Refitter(self._learner(data), learner))
        return Fitted(validated, final, data.test, learner.report, self.results)

    def _learner(self, data: Dataset) -> NeuralLearner | SolvingLearner:
        if not is_network((model := self.settings.model)["name"]):
            return SolvingLearner(data, model, self.settings.seed, self.job.path / "stages", self.console, self.results)
        return NeuralLearner(
            data,
            self.settings,
            self.job.path / "stages",
            self.settings.data["batch_size"],
            self.settings.data["unknown_rate"],
            self.tracker,
            self.console,
            self.results,
            self.interrupts,
            self.job.resume,
            self.callbacks,
        )
