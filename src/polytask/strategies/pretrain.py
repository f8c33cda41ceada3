from dataclasses import replace
from typing import cast

import torch

from polytask.core.seeds import seeded
from polytask.core.settings import Count, Positive, Rate
from polytask.nn.network import Network
from polytask.objectives.denoising import Denoising
from polytask.strategies import STRATEGIES, Traits
from polytask.trained.model import Model
from polytask.training.stage import NetworkFitter, Stage

ROWS_SEEN = 2_000_000  # by default, in 5 to 40 epochs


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
