"""Says what the LightningModule needs from its data."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from lightning.pytorch import Trainer

from polytask.core.ranks import RankInfo
from polytask.metrics.scores import Scores
from polytask.nn.network import Network
from polytask.training.batching.sampler import Step
from polytask.training.optimizers import ParamGroups, param_groups_for
from polytask.training.settings import TrainingSettings
from polytask.training.stage import Stage
from polytask.training.step import Objective


class Source:
    """Reads the batches of one kind of loader. The module knows no more of its data than this."""

    draws_at_random: ClassVar[bool] = False  # whether its loaders use PyTorch's global generators

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size  # which sets the default learning rate, and the shape that is compiled
        self.here = RankInfo()

    @abstractmethod
    def objective_for(self, network: Network, settings: TrainingSettings, stage: Stage) -> Objective:
        """Builds what turns its steps into a loss."""

    def setup(self, here: RankInfo) -> None:
        """Prepares for a call of the Trainer."""
        self.here = here

    def param_groups(self, network: Network, objective: Objective) -> ParamGroups:
        return param_groups_for(network, objective.weighting, objective.moving_along)

    # Training

    def start_training(self, trainer: Trainer) -> None:
        """Is called before the first step."""

    def start_epoch(self, trainer: Trainer) -> None:
        """Is called before an epoch's first step, and on resuming within an epoch."""

    @abstractmethod
    def step(self, batch: Any, device: torch.device) -> Step:
        """Turns a training batch into inputs, labels and each task's number of rows."""

    def start_step(self, trainer: Trainer, step: Step, index: int) -> None:
        """Is called before each step."""

    def end_epoch(self) -> None:
        """Is called after an epoch's last step."""

    def end_training(self) -> None:
        """Is called after the last step."""

    def stored(self) -> dict[str, Any]:
        """Returns what a checkpoint holds of it."""
        return {}

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Takes that back, before the optimiser is built."""

    # Scoring and predicting

    def start_scoring(self, loaders: dict[Any, Any]) -> None:
        """Begins a validation or a test on these loaders, which are by the user's key or by position."""
        self.loaders = loaders

    @abstractmethod
    def collect(self, network: Network, batch: Any, loader: int) -> None:
        """Predicts for a batch of the loader at that position, and keeps what `scores` needs."""

    @abstractmethod
    def scores(self) -> tuple[Scores | None, dict[int, Scores]]:
        """Scores what was collected: once for the callbacks to follow, and by loader if there are several."""

    @abstractmethod
    def inputs(self, batch: Any, device: torch.device) -> Any:
        """Returns what the network takes of a batch, to predict for it."""

    @abstractmethod
    def predictions(self, network: Network, x: Any) -> dict[str, Any]:
        """Predicts each task for that input."""
