"""Pretrains a network as a denoising autoencoder (Vincent et al. 2008), with noise that suits a table."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from polytask.core.batch import Batch
from polytask.core.seeds import seeded
from polytask.core.settings import Count, Positive, Rate
from polytask.nn.network import Network
from polytask.strategies import STRATEGIES, Traits
from polytask.tables.design import Design
from polytask.trained.model import Model
from polytask.training.stage import NetworkFitter, Stage

ROWS_SEEN = 2_000_000  # by default, in 5 to 40 epochs

LEVELS = 30  # a column's commonest categories, which are reconstructed
CLIP = 3.0  # standard deviations


class Denoising(nn.Module):
    """Each cell is swapped, with the chance `noise`, for that of another row. A linear decoder then has to give the
    clean row from the network's features, by squared error: its numbers, and a 0 or 1 for each category.
    """

    def __init__(self, network: Network, rows: Batch, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.design = Design(network.schema, LEVELS, []).float()
        with torch.no_grad():
            self.decoder = nn.Linear(len(network.eval().features(rows.inputs.take(slice(2)))), self.design.width)
            self.decoder.bias[:] = self.design(rows.inputs.take(slice(4096))).double().clamp(-CLIP, CLIP).mean(0)

    def forward(self, network: Network, batch: Batch) -> Tensor:
        clean, (rows, targets) = batch.inputs, batch.labels.shape
        noisy = clean.replace(**{name: self._swapped(cells) for name, cells in clean.tensors.items()})
        errors = self.decoder(network.features(noisy).T).float() - self.design(clean).clamp(-CLIP, CLIP)
        return errors.square().sum(1).expand(targets, rows) * batch.observed.T / (targets * self.design.width**0.5)

    def _swapped(self, cells: Tensor) -> Tensor:
        others = cells.gather(0, torch.randint(len(cells), cells.shape, device=cells.device))
        return torch.where(torch.rand(cells.shape, device=cells.device) < self.noise, others, cells)


@STRATEGIES.register("pretrain")
@Traits(needs_network=True, needs_rows=True)
def pretrain(
    fitter: NetworkFitter, *, epochs: Count | None = None, noise: Rate = 0.3, lr_scale: Positive = 1.0
) -> Model:
    """All but the heads train as a denoising autoencoder on all training rows, labelled or not.

    The whole network then trains on the labels, at `lr_scale` times the rate.
    """
    rows, start = fitter.data.train.rows, fitter.untrained("denoise")
    with seeded(fitter.seed, "decoder"):
        loss = Denoising(cast(Network, start.module), rows, noise)
    every_row = replace(rows, observed=torch.ones_like(rows.observed))
    limit = epochs or min(max(ROWS_SEEN // len(rows), 5), 40)
    pretrained = fitter.fit(Stage("denoise", every_row, scope="trunk", epochs=[limit], loss=loss), start)
    return fitter.fit(Stage("supervised", lr_scale=lr_scale), pretrained)
