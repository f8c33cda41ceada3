from dataclasses import replace
from typing import cast

import torch

from polytask.core.seeds import seeded
from polytask.core.settings import Count, Positive, Rate
from polytask.nn.network import Network
from polytask.objectives.denoising import Denoising
from polytask.predictor import Predictor
from polytask.stage import NetworkLearner, Stage
from polytask.strategies import STRATEGIES, Traits

ROWS_SEEN = 2_000_000  # by default, in 5 to 40 epochs


@STRATEGIES.register("pretrain")
@Traits(needs_network=True, needs_rows=True)
def pretrain(
    learner: NetworkLearner, *, epochs: Count | None = None, noise: Rate = 0.3, lr_scale: Positive = 1.0
) -> Predictor:
    """All but the heads train as a denoising autoencoder on all training rows, labelled or not.

    The whole network then trains on the labels, at `lr_scale` times the rate.
    """
    rows, start = learner.data.train.rows, learner.untrained("denoise")
    with seeded(learner.seed, "decoder"):
        loss = Denoising(cast(Network, start.module), rows, noise)
    every_row = replace(rows, observed=torch.ones_like(rows.observed))
    limit = epochs or min(max(ROWS_SEEN // len(rows), 5), 40)
    pretrained = learner.fit(Stage("denoise", every_row, scope="trunk", epochs=[limit], loss=loss), start)
    return learner.fit(Stage("supervised", lr_scale=lr_scale), pretrained)
