"""Pickles a model with all that it needs, since the files and the GPU that it was trained with may be gone."""

from contextlib import suppress
from typing import Any

from polytask.core.devices import CPU, device_named, on_device
from polytask.core.errors import PolytaskError
from polytask.core.files import atomic, cache_folder
from polytask.core.scratch import scratch_folder
from polytask.predictor.table_model import TableModel


def packed(model: TableModel) -> dict[str, Any]:
    """Returns the fields, with the module on the CPU, and the backbones' `files` by their place in the cache."""
    files: dict[str, bytes] = {}
    for backbone in model.transform.backbones:
        with scratch_folder() as folder:
            backbone.copy_files(model.transform.model_folder, folder)
            copied = (file for file in folder.rglob("*") if file.is_file())
            files |= {file.relative_to(folder).as_posix(): file.read_bytes() for file in copied}
    transform = model.transform.model_copy(update={"model_folder": None})
    module = model.module if model.device == CPU else on_device(model.module, CPU)
    return vars(model) | {"transform": transform, "module": module, "files": files}


def unpacked(state: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a TableModel, after putting its backbones into this machine's cache."""
    fields = dict(state)
    for name, content in fields.pop("files").items():
        path = cache_folder() / name
        if not path.is_file() or path.read_bytes() != content:
            with atomic(path) as scratch:
                scratch.write_bytes(content)
    device = CPU
    with suppress(PolytaskError):  # this machine lacks the GPU
        device = device_named(fields["device"])
    module = fields["module"] if device == CPU else on_device(fields["module"], device)
    return fields | {"module": module, "device": device}
