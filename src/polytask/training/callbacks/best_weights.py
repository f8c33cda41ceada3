"""Keeping the best weights seen on the validation rows, and knowing when to stop."""

from collections.abc import Sequence
from typing import Any

import torch

from polytask.metrics.monitor import Monitor, Rank
from polytask.metrics.scores import Scores
from polytask.nn.network import Network
from polytask.nn.ownership import spread


class Selection:
    """The tasks of a team are judged together. There are several teams only where tasks are independent."""

    def __init__(self, network: Network, teams: list[list[int]], monitor: Monitor, patience: int) -> None:
        self.schema, self.owners, self.monitor, self.patience = (
            network.schema,
            network.owners,
            monitor,
            patience,
        )
        self.teams = teams
        self.weights = {name: value.clone() for name, value in network.state_dict().items()}
        self.ranks: list[Rank | None] = [None] * len(self.teams)
        self.epochs = [0] * len(self.teams)
        self.waited = [0] * len(self.teams)

    @property
    def exhausted(self) -> bool:
        return min(self.waited) >= self.patience

    @property
    def best_epochs(self) -> list[int]:
        """One for all, or one for each task, in order."""
        by_task = sorted((task, epoch) for team, epoch in zip(self.teams, self.epochs, strict=True) for task in team)
        return [epoch for _, epoch in by_task] if len(self.teams) > 1 else self.epochs

    def consider(self, network: Network, scores: Scores, epoch: int) -> None:
        improved = []
        for team, tasks in enumerate(self.teams):
            if self.waited[team] < self.patience:
                rank, best = (
                    self.monitor.rank(scores, [self.schema.tasks[t] for t in tasks]),
                    self.ranks[team],
                )
                self.waited[team] += 1
                if best is None or rank > best or rank == (-torch.inf, -torch.inf):  # nothing to judge on
                    self.ranks[team], self.waited[team] = rank, 0
                    improved.append(team)
        self.keep(network, improved, epoch)

    def keep(self, network: Network, teams: Sequence[int], epoch: int) -> None:
        if not teams:
            return
        kept = torch.zeros(len(self.schema.tasks), dtype=torch.bool)
        for team in teams:
            self.epochs[team] = epoch
            kept[self.teams[team]] = True
        for name, value in network.state_dict().items():
            if len(self.teams) > 1 and name in self.owners:
                value = value.cpu()
                value = torch.where(spread(kept, self.owners[name], value), value, self.weights[name])
            self.weights[name].copy_(value)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "ranks": self.ranks, "epochs": self.epochs, "waited": self.waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.ranks, self.epochs, self.waited = (state[key] for key in self.state_dict())
