"""Gives a trained network more categories or more tasks, while it predicts for the old ones as it did.

No architecture needs to know. Along any axis that grows with the tasks, a parameter holds an equal block per
task and then whatever is not per task, as a gate over all experts does. What an old task or a shared part would
read from a new task starts shut: a weight at 0, and a `bias`, which there is a logit, far below the others.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from polytask.core.batch import Batch
from polytask.core.embeddings import Embedded
from polytask.core.errors import PolytaskError
from polytask.nn.network import Network
from polytask.schema import Schema

SHUT = -20.0
DRIFT = 0.05  # of a logit or a scaled value


def load_with_more_categories(network: Network, old: Network, without: str | tuple[str, ...] = ()) -> None:
    """Gives `network` the weights of `old`, whose vocabularies are shorter, except those that start with `without`."""
    state = {name: value for name, value in old.state_dict().items() if not name.startswith(without)}
    for name, table in network.named_modules():
        if isinstance(table, Embedded) and isinstance(before := old.get_submodule(name), Embedded):
            state[f"{name}.table"] = before.grown(table.slots)
    try:
        network.load_state_dict(state, strict=False)
    except RuntimeError:
        raise PolytaskError(
            "The source's encoder cannot take new categories. Remove the rows that have them."
        ) from None


class Growth:
    """Grows `old` into `network`, for a `schema` that has all of `old`'s tasks, by name and in order."""

    def __init__(self, old: Network, schema: Schema, rows: Batch) -> None:
        self.old, self.name = old, old.settings["model"]["name"]
        position = {task.name: index for index, task in enumerate(schema.tasks)}
        self.moved = [position[task.name] for task in old.schema.tasks]
        self.network = Network.for_rows(
            schema, rows, old.settings["encoder"], old.settings["model"], pretrained=False
        ).eval()
        state = self.network.state_dict()
        for name, value in old.state_dict().items():
            self._place(name, value, state[name], SHUT if name.endswith("bias") else 0.0)
        inputs = rows.inputs.take(slice(256))
        inputs = inputs.replace(group=torch.arange(inputs.rows) % old.schema.group_count)
        with torch.no_grad():
            before = old.eval()(inputs)
            if not torch.allclose(self.network(inputs)[: len(before)], before, atol=DRIFT, rtol=DRIFT):
                raise self._refused()

    def widened(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Puts tensors that are shaped like the old parameters into the new shapes, with 0 for what is new."""
        wide = {name: torch.zeros_like(parameter) for name, parameter in self.network.named_parameters()}
        for name, value in tensors.items():
            self._place(name, value, wide[name], 0.0)
        return wide

    def _place(self, name: str, value: Tensor, target: Tensor, shut: float) -> None:
        if value.shape == target.shape:
            target.copy_(value)
            return
        axes = [self._axis(before, after) for before, after in zip(value.shape, target.shape, strict=True)]
        if name in self.old.owners:
            slots = [self.network.owners[name].index(self.moved[task]) for task in self.old.owners[name]]
            axes[0] = _blocks(slots, len(value) // len(slots))
        target[axes[0]] = shut
        target[torch.meshgrid(axes, indexing="ij")] = value

    def _axis(self, before: int, after: int) -> Tensor:
        tasks, moved = len(self.network.schema.tasks), self.moved
        if self.old.routes:  # its parts know only of targets
            groups = self.network.schema.group_count
            tasks, moved = tasks // groups, [task // groups for task in moved[:: self.old.schema.group_count]]
        block = min((after - before) // max(tasks - len(moved), 1), before // len(moved))
        rest = before - block * len(moved)
        return torch.cat([_blocks(moved, max(block, 0)), torch.arange(after - rest, after)])

    def _refused(self) -> PolytaskError:
        return PolytaskError(
            f"This {self.name} model cannot take a new task without changing its old ones. "
            "Train the source with another model, or all the tasks in one run."
        )


def _blocks(slots: list[int], size: int) -> Tensor:
    return (torch.tensor(slots)[:, None] * size + torch.arange(size)).flatten()
