"""Keeps a streamed data set on disk, under a key made of its files and settings, so that it is prepared once."""

import hashlib
import inspect
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pooch
from filelock import FileLock

from polytask.columns.base import ROLES, role_named
from polytask.core.errors import PolytaskError, noted, warn
from polytask.core.files import FileInUseError, replace
from polytask.store.migrate import FORMATS
from polytask.tables.catalogue import SOURCES
from polytask.tables.continuing import Base
from polytask.tables.dataset import TableDataset
from polytask.tables.io.loading import files_at, paths_in
from polytask.tables.joins import frame_key
from polytask.tables.prepare import prepare
from polytask.tables.spec import TableSpec
from polytask.tables.storage.prepared import load_dataset, save_dataset
from polytask.tasks.base import KINDS

SMALL_FILES = 50_000_000  # bytes, under which the cache is not worth a look


def prepare_or_reuse(
    spec: TableSpec,
    frames: Mapping[str, Any],
    scratch: Path,
    *,
    train_on_val: bool = False,
    base: Base | None = None,
    device: str = "auto",
) -> TableDataset:
    """Prepares a table, or loads it from the cache. The shards of a frame, which has no name, go to `scratch`."""

    def into(folder: Path) -> TableDataset:
        return prepare(spec, frames, train_on_val=train_on_val, base=base, shard_folder=folder, device=device)

    if not (folder := _entry(spec, frames, train_on_val, base)):
        return into(scratch)
    root = folder.parent
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            if spec.streaming:  # one job of a sweep prepares, and the others wait for it
                with suppress(NotImplementedError):
                    stack.enter_context(FileLock(folder.with_suffix(".lock")))
            partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial.", dir=root))
        except OSError as error:
            if spec.streaming is None and not spec.cache_dir:
                return into(scratch)
            raise PolytaskError(f"Cannot write to {root}: {error.strerror}. Set data.cache_dir elsewhere.") from None
        stack.callback(shutil.rmtree, partial, ignore_errors=True)
        if folder.exists():
            data, warnings = load_dataset(folder)
            for message in warnings:
                warn(message)
            return data
        with noted() as warnings:
            data = into(partial)
        if not data.shards:
            return data
        save_dataset(partial, data, warnings)
        with suppress(OSError, FileInUseError):  # another job was quicker
            replace(partial, folder)
        return load_dataset(folder)[0]


def is_cached(spec: TableSpec, frames: Mapping[str, Any], train_on_val: bool, base: Base | None) -> bool:
    folder = _entry(spec, frames, train_on_val, base)
    return bool(folder and folder.exists())


def _entry(spec: TableSpec, frames: Mapping[str, Any], train_on_val: bool, base: Base | None) -> Path | None:
    """Returns the data set's folder in the cache, unless it is one that is not kept there."""
    files = [] if _has_backbones(spec, base) else _files(spec, frames)
    if not files or not (sum(size for _, size, _ in files) > SMALL_FILES if spec.streaming is None else spec.streaming):
        return None
    settings = spec.model_dump_json(exclude={"streaming", "cache_dir", "batch_size", "unknown_rate"})
    key = (FORMATS["dataset.json"], version("polytask"), files, settings, train_on_val, repr(base), _plugin_sources())
    root = spec.cache_dir or os.environ.get("POLYTASK_CACHE") or pooch.os_cache("polytask") / "shards"
    return Path(root).expanduser().absolute() / hashlib.sha256(repr(key).encode()).hexdigest()[:20]


def _plugin_sources() -> list[str]:
    """Returns the source of the user's own roles and kinds, since an edit to one changes the prepared rows."""
    modules = {registry[name].__module__ for registry in (ROLES, KINDS) for name in registry.names()}
    sources = []
    for name in sorted(module for module in modules if not module.startswith("polytask.")):
        try:
            sources.append(inspect.getsource(sys.modules[name]))
        except (OSError, TypeError, KeyError):  # as in a notebook: nothing is reused
            sources.append(f"{name} {time.time_ns()}")
    return sources


def _has_backbones(spec: TableSpec, base: Base | None) -> bool:
    """Tells whether a backbone reads the data, so that the table's files do not show whether it has changed."""
    takes_files = any(role_named(role).takes_files for role in (spec.roles or {}).values())
    return bool(spec.backbones or spec.image_columns or takes_files or (base and base.transform.backbones))


def _files(spec: TableSpec, frames: Mapping[str, Any]) -> list[tuple[str, int, int]]:
    """Returns each source file's path, size and time, or nothing if a source is a frame."""
    sources = [*(frames.get(key, getattr(spec, key)) for key in SOURCES), *(task.path for task in spec.all_tasks)]
    sources += [frames.get(frame_key(at), join.path) for at, join in enumerate(spec.join)]
    paths = list(map(paths_in, sources))
    if None in paths:
        return []
    files = [file for of_source in paths for path in of_source or () for file in files_at(Path(path).expanduser())]
    return [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
