"""Says what the LightningModule needs from its data."""

from abc import abstractmethod
from collections import defaultdict
from typing import Any, ClassVar

import torch
from lightning.pytorch import Trainer

from polytask.core.ranks import RankInfo
from polytask.metrics.scores import Scores
from polytask.nn.network import Network
from polytask.training.batching.sampler import Step
from polytask.training.step import Objective


class Source:
    """Reads the batches of one kind of loader. The module knows no more of its data than this."""

    draws_at_random: ClassVar[bool] = False  # whether its loaders use PyTorch's global generators

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size  # which sets the default learning rate, and the shape that is compiled
        self.here = RankInfo()
        self.collected: defaultdict[int, list[Any]] = defaultdict(list)  # in this validation or test, by loader

    def setup(self, here: RankInfo) -> None:
        """Prepares for a call of the Trainer."""
        self.here = here

    @abstractmethod
    def step(self, batch: Any, device: torch.device) -> Step:
        """Turns a training batch into inputs, labels and each task's number of rows."""

    @abstractmethod
    def inputs(self, batch: Any, device: torch.device) -> Any:
        """Returns what the network takes of a batch, to predict for it."""

    @abstractmethod
    def collect(self, network: Network, batch: Any, device: torch.device) -> Any:
        """Predicts for a validation or test batch, and returns what `scores` needs of it."""

    @abstractmethod
    def scores(self, loaders: list[Any]) -> tuple[Scores | None, dict[int, Scores]]:
        """Scores what was `collected`: once for the callbacks to follow, and by loader if there are several."""

    def check_inputs(self, inputs: Any) -> None:
        """Refuses what the network cannot take."""

    def start_training(self, trainer: Trainer, objective: Objective) -> None:
        """Is called before the first step."""

    def start_epoch(self, trainer: Trainer) -> None:
        """Is called before an epoch's first step, and on resuming within an epoch."""

    def start_step(self, trainer: Trainer, objective: Objective, step: Step, index: int) -> None:
        """Is called before each step."""

    def end_epoch(self) -> None:
        """Is called after an epoch's last step."""
