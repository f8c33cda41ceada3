"""Puts new heads, for other tasks, on a trained network's encoder and architecture."""

from typing import Any, Self

import torch
from torch import Tensor

from polytask.core.batch import Batch, Inputs
from polytask.nn.growth import load_with_more_categories
from polytask.nn.heads import Heads
from polytask.nn.network import Network
from polytask.nn.ownership import owners
from polytask.nn.routing import state_of_mean_group
from polytask.schema import Schema
from polytask.tasks.base import Task

SIDE_BY_SIDE = 32  # of the source's representations; more are averaged


class Inheriting(Network):
    """Keeps the architecture of the `inherited` tasks. Every new head reads what all of their heads read."""

    def __init__(self, schema: Schema, *, encoder: dict[str, Any], model: dict[str, Any], inherited: list[Any]) -> None:
        tasks = tuple(Task(**fields) for fields in inherited)
        super().__init__(schema.ungrouped(targets=tasks), encoder=encoder, model=model)
        with torch.no_grad():
            copies = len(tasks) if self.architecture.own_encoders else 1
            count, width, _ = self.architecture.eval()(torch.zeros(copies, self.encoder.width, 2)).shape
        self.schema = schema
        self.settings = self.settings | {"name": "inheriting", "inherited": inherited}
        self.heads = Heads(schema, width * (count if count <= SIDE_BY_SIDE else 1), self.settings["model"]["tower"])
        self.owners = {
            name: owning for name, owning in owners(self, len(schema.tasks)).items() if name.startswith("heads.")
        }

    @classmethod
    def of(cls, old: Network, schema: Schema, rows: Batch) -> Self:
        """Builds one from `old`. `schema` has the same inputs, perhaps with more categories."""
        if old.routes:  # no row has all of its tasks' representations, so the heads read those of a mean group
            state, settings = state_of_mean_group(old), old.settings
            old = Network(old.schema.ungrouped(), encoder=settings["encoder"], model=settings["model"])
            old.load_state_dict(state)
        inherited = old.settings.get("inherited") or [task.model_dump(mode="json") for task in old.schema.tasks]
        network = cls(schema, encoder=old.settings["encoder"], model=old.settings["model"], inherited=inherited)
        load_with_more_categories(network, old, without="heads.")
        network.heads.start_at_base_rates(rows)
        return network

    @property
    def independent(self) -> bool:
        return False

    def forward(self, inputs: Inputs, encoded: Tensor | None = None) -> Tensor:
        return self.heads(self.represent(inputs, encoded), inputs.group, inputs)

    def represent(self, inputs: Inputs, encoded: Tensor | None = None) -> Tensor:
        x = super().represent(inputs, encoded)
        return x.flatten(0, 1)[None] if len(x) <= SIDE_BY_SIDE else x.mean(0, keepdim=True)
