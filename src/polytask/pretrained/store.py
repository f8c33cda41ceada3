"""A backbone's files, as safetensors and JSON.

Training copies them from the hub or the user's folder into the cache, under a digest of their content. A saved model
has a copy under the same name. Nothing else ever asks the hub, and no code comes from it.
"""

import hashlib
import importlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from polytask.core.errors import PolytaskError, first_line
from polytask.core.files import atomic, cache_folder, damaged
from polytask.core.settings import Record
from polytask.pretrained.settings import BackboneSettings

WEIGHTS, CONFIG = "model.safetensors", "config.json"
FileName = Annotated[str, Field(pattern=r"^\w+\.(json|safetensors)$")]
NO_CODE: dict[str, Any] = {"trust_remote_code": False}


class Backbone(Record):
    """All that a feature stores of its backbone."""

    source: str  # what the user named
    extra: str  # that has the libraries for it
    files: dict[FileName, str]  # each one's SHA-256
    width: int  # of its vectors
    reading: dict[str, Any]  # how a cell is preprocessed, and the outputs are pooled
    tuning: dict[str, Any] | None = None  # the settings for fine-tuning. None if it is frozen
    config: dict[str, Any] | None = None  # with those, so that a network can be built from its schema

    @classmethod
    def of(cls, fitted: Mapping[str, Any]) -> "Backbone | None":
        """From a feature's `fitted`."""
        return cls.model_validate(fitted["backbone"]) if "backbone" in fitted else None

    @property
    def digest(self) -> str:
        return _digest(self.files)

    @property
    def needed_files(self) -> list[str]:
        """To predict. Fine-tuned weights are among the network's."""
        return [name for name in self.files if not self.tuning or name != WEIGHTS]

    def folder(self, model_folder: Path | None, names: list[str] | None = None) -> Path:
        """Where the named files are, checked: in a saved model, or else in the cache."""
        own = model_folder and model_folder / "backbones" / self.digest
        cached = cache_folder() / "backbones" / self.digest
        folder = own if own and (own.is_dir() or not cached.is_dir()) else cached
        for name in names or self.needed_files:
            try:
                if _sha256(folder / name) != self.files[name]:
                    raise ValueError("its checksum is not the one in model.json")
            except (OSError, ValueError) as error:
                raise damaged(folder / name, error) from None
        return folder

    def copy_files(self, model_folder: Path | None, to_model_folder: Path) -> None:
        folder = self.folder(model_folder)
        for name in self.needed_files:
            with atomic(to_model_folder / "backbones" / self.digest / name) as scratch:
                shutil.copyfile(folder / name, scratch)

    def model(self, model_folder: Path | None) -> Any:
        """With its pretrained weights, in evaluation mode."""
        folder = self.folder(model_folder, [CONFIG, WEIGHTS])
        with quiet_transformers(self.extra) as transformers:
            return _loaded(transformers, str(folder), local_files_only=True)[0]

    def untrained_model(self) -> Any:
        assert self.config is not None
        with quiet_transformers(self.extra) as transformers:
            public = {key: value for key, value in self.config.items() if not key.startswith("_")}
            return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**public), **NO_CODE)


def library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise PolytaskError(
            f'This needs {name}, of the {extra} extra. In a checkout: pip install ".[{extra}]"'
        ) from None


@contextmanager
def quiet_transformers(extra: str) -> Iterator[Any]:
    """The library, without its progress bars and its notes on heads that we do not use. What it draws is seeded."""
    transformers = library("transformers", extra)
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield transformers
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


# (the library, the source, its model, whether that has a trained pooler, a folder for further files) -> reading, width
Describe = Callable[[Any, str, Any, bool, Path], tuple[dict[str, Any], int]]


def fetch(settings: BackboneSettings, key: str, extra: str, describe: Describe) -> Backbone:
    """Puts the backbone that `key` names into the cache."""
    source, root = str(settings.model), cache_folder() / "backbones"
    location = str(Path(source).expanduser()) if source.startswith("~") else source
    try:
        root.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".partial.", dir=root)
    except OSError as error:
        raise PolytaskError(f"Cannot write to {root}: {error.strerror}. Set POLYTASK_CACHE elsewhere.") from None
    with scratch, quiet_transformers(extra) as transformers:
        folder = Path(scratch.name, "files")
        try:
            model, has_pooler = _loaded(transformers, location)
            model.save_pretrained(folder)
            with torch.no_grad():
                reading, width = describe(transformers, location, model, has_pooler, folder)
        except (OSError, ValueError, TypeError, AttributeError, ImportError, RuntimeError) as error:
            raise PolytaskError(
                f"Cannot use {key}.model={source}: {first_line(error).rstrip('.')}. Name an encoder on the Hugging Face hub, or "
                "its folder. It must have safetensors weights, and need no code of its own."
            ) from None
        files = {file.name: _sha256(file) for file in sorted(folder.iterdir())}
        config = json.loads((folder / CONFIG).read_text("utf-8"))
        with suppress(OSError):  # it is there already
            folder.rename(root / _digest(files))
    tuning = {"tuning": settings.model_dump(exclude={"model", "mode"}), "config": config} if settings.is_tuned else {}
    return Backbone(source=source, extra=extra, files=files, width=width, reading=reading, **tuning)


def _loaded(transformers: Any, location: str, **options: Any) -> tuple[Any, bool]:
    """Also whether it has a trained pooler, which many checkpoints lack."""
    model, found = transformers.AutoModel.from_pretrained(
        location, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **NO_CODE, **options
    )
    if model.config.is_encoder_decoder:
        raise ValueError("it has a decoder too")
    if lacking := sorted(name for name in found["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(f"it has no weights for {lacking[0]}")
    return model.eval(), not found["missing_keys"]


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _digest(files: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:20]
