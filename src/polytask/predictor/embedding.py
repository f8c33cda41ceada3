"""Reads out the vectors that a network has learned for rows and for categories."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from polytask.columns._vocabulary import lookup_for
from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.core.embeddings import Embedded
from polytask.core.errors import PolytaskError, count, suggest, warn
from polytask.nn.network import Network
from polytask.tables.cells import as_ids
from polytask.tables.transform import Transform

BATCH_ROWS = 1024


def network_in(module: nn.Module, method: str = "embed") -> Network:
    network = module
    while isinstance(inner := getattr(network, "inner", None), nn.Module):  # under a calibration or a correction
        network = inner
    if not isinstance(network, Network):
        raise PolytaskError(
            f"{method} needs one network, and this model is not one. Train without folds, with a model such as ple."
        )
    return network


@torch.no_grad()
def id_embeddings(transform: Transform, network: Network, column: str, ids: Sequence[Any] | None) -> pa.Table:
    """Looks up the vectors of ids. Where each task has an encoder of its own, their vectors stand side by side."""
    features, key = transform.of("categorical"), transform.conventions.key
    whole = {key(feature.column): at for at, feature in enumerate(features) if feature.part == "value"}
    table = dict(network.encoder.named_modules()).get("parts.categorical")
    if key(column) not in whole or not isinstance(table, Embedded):
        hint = suggest(column, [features[at].column for at in whole.values()]) if table else "Train with some."
        raise PolytaskError(f"The model has no embeddings for {column!r}, only for categorical inputs. {hint}")
    feature = features[whole[key(column)]]
    texts = list(filter(None, feature.categories)) if ids is None else list(map(str, ids))
    slots = torch.tensor(list(map(lookup_for(dict(feature)).slot, texts)), dtype=torch.int64)
    if unknown := int((slots == 0).sum()):
        warn(f"Training did not keep {count(unknown, 'id')} of these, which get the vector for unknown ones.")
    found = table.eval()(slots[None].to(table.table.device), whole[key(column)]) if texts else torch.zeros(1, 1, 0)
    vectors = pa.FixedSizeListArray.from_arrays(found[:, 0].T.cpu().flatten().numpy(), len(found))
    return pa.table([as_ids(texts), vectors], names=[feature.column, "embedding"])


@torch.no_grad()
def embeddings(network: Network, chunks: Iterable[Inputs]) -> np.ndarray:
    """Returns what the heads read of each row, [N, width]. A network's members stand side by side."""
    device, found = device_of(network.eval()), []
    for inputs in chunks:
        for start in range(0, inputs.rows, BATCH_ROWS):
            rows = inputs.take(slice(start, start + BATCH_ROWS)).to(device)
            of_members = network.features(
                rows.replace(group=rows.group.repeat(network.members)), network.represent(rows)
            )
            found.append(torch.cat(of_members.chunk(network.members, 1)).T.float().cpu().numpy())
    return np.concatenate(found)
