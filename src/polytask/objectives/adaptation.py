"""Runs inner loops for many tasks at once, and builds the two meta-losses on them."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from polytask.core.batch import Batch, Inputs
from polytask.nn.adapters import Adaptable, Adapter
from polytask.objectives.losses import CellLosses

CHUNK_NUMBERS = 1_500_000  # tasks x parameters x what the adapter holds for each, adapted at once
WATCHED = 2048  # coordinates, which a learned optimiser's gradient is estimated on


class Tasks:
    """Adapts to `count` tasks, whose equally many rows come task after task. Dropout and penalties are off."""

    def __init__(self, network: Adaptable, rows: Batch, count: int) -> None:
        self.network, self.count = network.eval(), count
        self.losses = CellLosses(network.schema).to(rows.labels.device)
        exposure = rows.inputs["exposure"] if network.schema.exposures else rows.labels[:, :0]
        qualifiers = torch.zeros_like(rows.labels) if rows.qualifiers is None else rows.qualifiers
        by_row = (rows.inputs.group, exposure, rows.labels, qualifiers, rows.observed, rows.weights)
        self.parts = (
            network.encoder(rows.inputs).unflatten(2, (count, -1)).permute(2, 0, 1, 3),
            *(part.unflatten(0, (count, -1)) for part in by_row),
        )

    def _cells(self, vector: Tensor, encoded: Tensor, group: Tensor, exposure: Tensor, *labels: Tensor) -> Tensor:
        inputs = Inputs(group, group, group, group, exposure=exposure)  # the rows are encoded, so no column is read
        outputs = functional_call(self.network, self.network.unpacked(vector), (inputs, encoded), tie_weights=False)
        values, qualifiers, observed, weights = labels
        return self.losses(outputs, Batch(inputs, values, observed, weights, qualifiers=qualifiers))

    def _loss(self, vector: Tensor, *parts: Tensor) -> Tensor:
        *_, observed, _ = parts
        return (self._cells(vector, *parts).sum(1) / observed.sum(0).clamp_min(1)).sum()

    def cells(self, vectors: Tensor) -> Tensor:
        """Returns the losses [tasks, S, rows] under each task's parameters [tasks, P]."""
        return vmap(self._cells)(vectors, *self.parts)

    def run(self, adapter: Adapter, first_order: bool = True) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yields the start, and then each step's parameters with the gradients that led to them."""
        vectors, state = self.network.start().expand(self.count, -1), None
        yield vectors, None
        for _ in range(adapter.steps):
            with torch.set_grad_enabled(torch.is_grad_enabled() and not first_order):
                gradients = vmap(grad(self._loss))(vectors, *self.parts)
            update, state = adapter(gradients, state)
            yield (vectors := vectors + update), gradients

    def adapted(self, adapter: Adapter, first_order: bool = True) -> Tensor:
        for vectors, _ in self.run(adapter, first_order):  # noqa: B007
            pass
        return vectors


@torch.no_grad()
def adapt(network: Adaptable, rows: Batch, supports: list[Tensor], adapter: Adapter | None = None) -> Tensor:
    """Returns each task's parameters [tasks, P] after adapting on its `supports` of `rows`, padded to one length."""
    start, adapter, found = network.start(), adapter or network.adapter, []
    size = max(min(CHUNK_NUMBERS // len(start) // adapter.numbers, 65_536 // max(1, *map(len, supports))), 1)
    for chunk in (supports[at : at + size] for at in range(0, len(supports), size)):
        picks = nn.utils.rnn.pad_sequence([*chunk, torch.tensor([-1])], True, -1)[:-1].flatten()
        padded = rows.take(picks.clamp_min(0))
        padded = replace(padded, observed=padded.observed & (picks >= 0)[:, None]).to(start.device)
        found.append(Tasks(network, padded, len(chunk)).adapted(adapter))
    return torch.cat(found)


class QueryLoss(nn.Module):
    """Computes MAML's loss. A task adapts on the first half of its 2 `shots` rows, and is judged on the second."""

    def __init__(self, inner: Adapter, shots: int, first_order: bool) -> None:
        super().__init__()
        self.inner, self.shots, self.first_order = inner, shots, first_order

    def forward(self, network: Adaptable, batch: Batch) -> Tensor:
        halves = torch.arange(len(batch), device=batch.labels.device).view(-1, 2, self.shots)
        with torch.autocast(batch.labels.device.type, enabled=False):
            support, query = (Tasks(network, batch.take(half.flatten()), len(halves)) for half in halves.unbind(1))
            cells = query.cells(support.adapted(self.inner, self.first_order))
        return nn.functional.pad(2 * cells, (self.shots, 0)).transpose(0, 1).flatten(1)


class TrajectoryLoss(nn.Module):
    """Computes the mean loss along a learned optimiser's run on each task's `shots` rows.

    As in the paper, gradients count as constants, and an update answers for the `unroll` losses after it. The slope
    is then a sum over coordinates, so the run needs no graph: the optimiser is replayed on a sample of them.
    """

    def __init__(self, shots: int, unroll: int) -> None:
        super().__init__()
        self.shots, self.unroll = shots, unroll

    def forward(self, network: Adaptable, batch: Batch) -> Tensor:
        with torch.autocast(batch.labels.device.type, enabled=False):
            with torch.no_grad():
                tasks = Tasks(network, batch, len(batch) // self.shots)
                total = tasks.count * len(network.start())
                watched = torch.randperm(total, device=batch.labels.device)[:WATCHED]
                seen, sampled = [], []
                for step, (vectors, gradients) in enumerate(tasks.run(network.adapter)):
                    seen += [] if gradients is None else [gradients.flatten()[watched]]
                    sampled += [tasks.cells(vectors)] if step % 10 == 0 else []
            slope = self.slope(network.adapter, torch.stack(seen)) * total / len(watched) / tasks.count
        cells = torch.stack(sampled).mean(0).transpose(0, 1).flatten(1)
        return cells + (slope - slope.detach()) / len(cells) * batch.observed.T

    def slope(self, adapter: Adapter, gradients: Tensor) -> Tensor:
        """Returns a scalar with the gradient of the mean loss, from the `gradients` [steps, coordinates] of the run."""
        state, total = None, gradients.new_zeros(())
        for step, gradient in enumerate(gradients):
            update, state = adapter(gradient[None], state)
            total = total + update[0] @ gradients[step + 1 : step + 1 + self.unroll].sum(0)
        return total / len(gradients)
