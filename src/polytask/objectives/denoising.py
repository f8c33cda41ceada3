"""A denoising autoencoder's loss (Vincent et al. 2008), with noise that suits a table."""

import torch
from torch import Tensor, nn

from polytask.core.batch import Batch
from polytask.nn.network import Network
from polytask.tables.design import Design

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
