"""Writes and reads the `model/` folder. It has JSON and tensors, neither of which can hold code or an import path."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor

from polytask.columns.base import ROLES
from polytask.core.errors import PolytaskError
from polytask.core.files import atomic, damaged
from polytask.core.registry import UnknownComponentError
from polytask.core.settings import Record
from polytask.nn.tuned import with_stored_names
from polytask.predictor.table_model import TableModel
from polytask.schema import Schema
from polytask.store.files import read_stored, write_stored
from polytask.tables.transform import Transform
from polytask.trained.modules import MODULES

# The fields of a TableModel that hold tensors by name. Each is stored as `field:name`, beside the module's own.
TENSOR_FIELDS = ("memory", "residuals", "background")
CHECKSUM = "weights_sha256"
BACKBONE = "backbone"  # in the model.json of a model on a user's own: the name of its class


class Description(Record):
    """Holds the content of model.json."""

    module: dict[str, Any]
    layout: Schema
    transform: Transform
    thresholds: dict[str, float]
    combine: dict[str, float] = Field(default_factory=dict)


def write_model(folder: Path, model: TableModel, with_backbones: bool = True) -> None:
    """Writes the folder. A fold goes without its backbones, which the run holds once, and finds them in the cache."""
    for backbone in model.transform.backbones if with_backbones else ():
        backbone.copy_files(model.transform.model_folder, folder)
    model.transform.write_joins(folder)
    tensors = with_stored_names(model.module, model.module.state_dict())
    for field in TENSOR_FIELDS:
        tensors |= {f"{field}:{name}": tensor for name, tensor in getattr(model, field).items()}
    description = Description(
        module=model.module.__dict__["settings"],
        layout=model.schema,
        transform=model.transform,
        thresholds=model.thresholds,
        combine=model.combine,
    )
    content = description.model_dump(mode="json")
    write_files(folder, {"schema" if key == "layout" else key: content[key] for key in content}, tensors)


def write_files(folder: Path, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    with atomic(folder / "weights.safetensors") as scratch:  # takes its place only once the JSON is written
        scratch.write_bytes(weights)
        write_stored(folder / "model.json", {**description, CHECKSUM: hashlib.sha256(weights).hexdigest()})


def read_tensors(folder: Path, description: Mapping[str, Any]) -> dict[str, Tensor]:
    try:
        weights = (path := folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != description[CHECKSUM]:
            raise ValueError("its checksum is not the one in model.json")
        return safetensors.torch.load(weights)
    except (OSError, ValueError, KeyError) as error:
        raise damaged(path, error) from None


def read_model(folder: Path) -> dict[str, Any]:
    """Reads the fields of a TableModel."""
    content = read_stored(path := folder / "model.json")
    if BACKBONE in content:
        raise PolytaskError(
            f"The model in {folder} is on a backbone of your own ({content[BACKBONE]}), whose code it does not hold. "
            "Open it in Python: polytask.load(folder, backbone=Net())."
        )
    try:
        description = Description.model_validate(
            {"layout" if key == "schema" else key: content[key] for key in content if key not in ("format", CHECKSUM)}
        )
        for feature in description.transform.features:
            ROLES[feature.role]  # its plugin may not be imported
        schema = description.layout.with_features(description.transform.features)
        with torch.random.fork_rng(devices=[]):
            module = MODULES.build(description.module, schema)
        tensors, path = read_tensors(folder, content), folder / "weights.safetensors"
        extras = {field: _taken(tensors, f"{field}:") for field in TENSOR_FIELDS}
        module.load_state_dict(tensors)
    except UnknownComponentError as error:
        raise PolytaskError(
            f"The model in {folder} uses the {error.component}, which is not registered. "
            "Import the module that defines it (--plugin MODULE), or upgrade polytask."
        ) from None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise damaged(path, error) from None
    transform = description.transform.with_joins_from(folder).model_copy(update={"model_folder": folder.absolute()})
    described = {"schema": schema, "transform": transform, "thresholds": description.thresholds}
    return {**described, "module": module.eval(), "combine": description.combine, **extras}


def stored_groups(folder: Path) -> list[str]:
    """Reads the values of the task column, without reading the weights."""
    return list(read_stored(folder / "model.json")["schema"]["groups"])


def _taken(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
