"""Saves a prepared data set as a folder, for the cache and for a node's other ranks, which map its tensors."""

import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from polytask.core.batch import Batch, Inputs
from polytask.core.errors import PolytaskError, first_line
from polytask.core.files import atomic
from polytask.core.rules import Rules
from polytask.rows.dataset import Split
from polytask.rows.shards import Shards
from polytask.schema import Schema
from polytask.store.files import read_stored, write_stored
from polytask.tables.dataset import TableDataset
from polytask.tables.storage.fingerprint import SPLITS
from polytask.tables.transform import Transform

NOTES = ("fingerprint", "left_out", "unseen_ids", "resembled")  # the fields that are stored beside the schema
MAPS_FILES = sys.platform != "win32"  # Windows cannot delete a mapped file, and the tensors outlive their folder


def save_dataset(folder: Path, data: TableDataset, warnings: Sequence[str] = ()) -> None:
    """Saves all but the shards, which stay where they are."""
    tensors: dict[str, torch.Tensor] = {}
    for name in SPLITS:
        split: Split = getattr(data, name)
        parts = {**split.rows.inputs.as_dict(), **vars(split.rows), **vars(split)}
        tensors |= {
            f"{name}.{key}": torch.as_tensor(tensor).contiguous()
            for key, tensor in parts.items()
            if isinstance(tensor, torch.Tensor | np.ndarray)
        }
    tensors |= (
        {f"target.{key}": tensor.contiguous() for key, tensor in data.target.as_dict().items()} if data.target else {}
    )
    with atomic(folder / "splits.safetensors") as scratch:
        try:
            safetensors.torch.save_file(tensors, scratch)
        except safetensors.SafetensorError as error:
            raise OSError(first_line(error)) from None
    shards = data.shards and {
        "folder": str(data.shards.folder) if data.shards.folder != folder else ".",
        "sizes": data.shards.sizes,
        "labelled": data.shards.labelled,
    }
    content = {"schema": data.schema.model_dump(mode="json"), "transform": data.transform.model_dump(mode="json")}
    notes = {key: getattr(data, key) for key in NOTES} | {
        "rules": data.rules.model_dump(),
        "warnings": warnings,
        "model_folder": data.transform.model_folder and str(data.transform.model_folder),
    }
    users = {name: getattr(data, name).user_names for name in SPLITS}
    data.transform.write_joins(folder)
    write_stored(folder / "dataset.json", {**content, **notes, "shards": shards, "users": users})


def load_dataset(folder: Path) -> tuple[TableDataset, list[str]]:
    """Returns the data set, and the warnings that preparing it raised."""
    try:
        content = read_stored(folder / "dataset.json")
        path = folder / "splits.safetensors"
        tensors = safetensors.torch.load_file(path) if MAPS_FILES else safetensors.torch.load(path.read_bytes())
    except (PolytaskError, OSError, safetensors.SafetensorError):
        raise PolytaskError(f"The prepared data in {folder} is damaged. Delete that folder, and run again.") from None

    transform = Transform(**content["transform"], model_folder=content["model_folder"]).with_joins_from(folder)
    schema = Schema.model_validate(content["schema"]).with_features(transform.features)

    def inputs(name: str) -> Inputs:
        return Inputs(**{key: tensors[f"{name}.{key}"] for key in (*schema.widths, "group")})

    def split(name: str) -> Split:
        part = {key.partition(".")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"{name}.")}
        rows = Batch(inputs(name), part["labels"], part["observed"], part["weights"], qualifiers=part.get("qualifiers"))
        arrays = {field.name: part[field.name].numpy() for field in fields(Split) if field.name in part}
        return Split(rows, **arrays, user_names=content["users"][name])

    found = content["shards"]
    shards = found and Shards(folder / found["folder"], schema, found["sizes"], found["labelled"])
    train, val, test = map(split, SPLITS)
    target = inputs("target") if "target.group" in tensors else None
    notes: dict[str, Any] = {key: content[key] for key in NOTES} | {"rules": Rules(**content["rules"])}
    data = TableDataset(schema, train, val, test, shards=shards, target=target, transform=transform, **notes)
    return data, content["warnings"]
