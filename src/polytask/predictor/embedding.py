"""`Predictor.embed`."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.core.errors import PolytaskError
from polytask.nn.network import Network

BATCH_ROWS = 1024


def network_in(module: nn.Module) -> Network:
    network = getattr(module, "inner", module)  # under a calibration
    if not isinstance(network, Network):
        raise PolytaskError(
            "embed needs one network, and this model is not one. Train without folds, with a model such as ple."
        )
    return network


@torch.no_grad()
def embeddings(network: Network, chunks: Iterable[Inputs]) -> np.ndarray:
    """[N, width]. A network's members stand side by side."""
    device, found = device_of(network.eval()), []
    for inputs in chunks:
        for start in range(0, inputs.rows, BATCH_ROWS):
            rows = inputs.take(slice(start, start + BATCH_ROWS)).to(device)
            of_members = network.features(
                rows.replace(group=rows.group.repeat(network.members)), network.represent(rows)
            )
            found.append(torch.cat(of_members.chunk(network.members, 1)).T.float().cpu().numpy())
    return np.concatenate(found)
