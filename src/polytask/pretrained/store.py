"""Keeps a backbone's files as safetensors and JSON.

Training copies them from the hub or the user's folder into the cache, under a digest of their content. A saved model
has a copy under the same name. Nothing else ever asks the hub, and no code comes from it.
"""

import hashlib
import importlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field

from polytask.core.devices import CPU
from polytask.core.errors import PolytaskError, first_line
from polytask.core.files import atomic, cache_folder, damaged
from polytask.core.process import quiet
from polytask.core.settings import Record
from polytask.pretrained.settings import BackboneSettings

WEIGHTS, CONFIG = "model.safetensors", "config.json"
FileName = Annotated[str, Field(pattern=r"^(\w+/)*\w[\w.-]*\.(json|safetensors|txt|model|jinja|codes)$")]
NO_CODE: dict[str, Any] = {"trust_remote_code": False}
LOADING: dict[str, Any] = {"use_safetensors": True, "weights_only": True, "dtype": torch.float32}


class Place(NamedTuple):
    """Says where a backbone's files are, and where it computes."""

    model_folder: Path | None = None  # of a saved model; None for the cache
    device: torch.device = CPU


class Backbone(Record):
    """Holds all that a feature stores of its backbone."""

    source: str  # what the user named
    extra: str  # that has the libraries for it
    files: dict[FileName, str]  # each one's SHA-256
    width: int  # of its vectors
    reading: dict[str, Any]  # how a cell is preprocessed, and the outputs are pooled
    tuning: dict[str, Any] | None = None  # the settings for fine-tuning. None if it is frozen
    config: dict[str, Any] | None = None  # with those, so that a network can be built from its schema

    @classmethod
    def of(cls, fitted: Mapping[str, Any]) -> "Backbone | None":
        """Reads it from a feature's `fitted`."""
        return cls.model_validate(fitted["backbone"]) if "backbone" in fitted else None

    @property
    def digest(self) -> str:
        return _digest(self.files)

    @property
    def needed_files(self) -> list[str]:
        """Returns the files that predicting needs. Fine-tuned weights are among the network's."""
        return [name for name in self.files if not (self.tuning and name.endswith(".safetensors"))]

    @property
    def identity(self) -> str:
        """Returns a hash of what decides its vectors. Unlike the digest, it ignores the libraries' versions."""
        weights = {name: checksum for name, checksum in self.files.items() if name.endswith(".safetensors")}
        return _digest({"weights": weights, "reading": self.reading})

    def folder(self, model_folder: Path | None, names: list[str] | None = None) -> Path:
        """Finds and checks the named files: in a saved model, in that of the run whose fold it is, or in the cache."""
        homes = [model_folder, model_folder.parent.parent.parent / "model"] if model_folder else []
        places = [home / "backbones" / self.digest for home in (*homes, cache_folder())]
        folder = next(filter(Path.is_dir, places), places[0])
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
        """Loads its transformers model with the pretrained weights, in evaluation mode."""
        folder = self.folder(model_folder, [CONFIG, WEIGHTS])
        with quiet_transformers(self.extra) as transformers:
            return load_checked(transformers.AutoModel, str(folder), local_files_only=True)[0]

    def untrained_model(self) -> Any:
        assert self.config is not None
        with quiet_transformers(self.extra) as transformers:
            public = {key: value for key, value in self.config.items() if not key.startswith("_")}
            config = transformers.AutoConfig.for_model(**public)
            is_text_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING  # T5 has no decoder there
            auto_class = transformers.AutoModelForTextEncoding if is_text_encoder else transformers.AutoModel
            return auto_class.from_config(config, **NO_CODE)


def library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise PolytaskError(
            f'This needs {name}, of the {extra} extra. In a checkout: pip install ".[{extra}]"'
        ) from None


@contextmanager
def quiet_transformers(extra: str) -> Iterator[Any]:
    """Yields the library without its progress bars and its notes on unused heads. What it draws is seeded."""
    transformers = library("transformers", extra)
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with quiet("sentence_transformers"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield transformers
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


# Saves the backbone at a location into a folder: (transformers, the location, the folder) -> its reading and width
Save = Callable[[Any, str, Path], tuple[dict[str, Any], int]]


def fetch(settings: BackboneSettings, key: str, extra: str, save: Save) -> Backbone:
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
            with torch.no_grad():
                reading, width = save(transformers, location, folder)
            paths = sorted(path for path in folder.rglob("*") if path.is_file())
            files = {path.relative_to(folder).as_posix(): _sha256(path) for path in paths}
            tuning = settings.model_dump(exclude={"model", "mode"}) if settings.is_tuned else None
            config = json.loads((folder / CONFIG).read_text("utf-8")) if settings.is_tuned else None
            backbone = Backbone(
                source=source, extra=extra, files=files, width=width, reading=reading, tuning=tuning, config=config
            )
        except PolytaskError:
            raise
        except Exception as error:  # the libraries raise nearly any kind for a model that they cannot use
            raise PolytaskError(
                f"Cannot use {key}.model={source}: {first_line(error).rstrip('.')}. Name an encoder on the Hugging Face hub, or "
                "its folder. It must have safetensors weights, and need no code of its own."
            ) from None
        for name, checksum in files.items():  # one by one, which also mends a cache that has lost some
            cached = root / backbone.digest / name
            if not cached.is_file() or _sha256(cached) != checksum:
                with atomic(cached) as place:
                    (folder / name).replace(place)
    return backbone


def load_checked(model_class: Any, location: str, **options: Any) -> tuple[Any, bool]:
    """Loads a transformers model that has all its weights, and tells whether it has a trained pooler."""
    model, found = model_class.from_pretrained(location, output_loading_info=True, **LOADING, **NO_CODE, **options)
    if lacking := sorted(name for name in found["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(f"it has no weights for {lacking[0]}")
    return model.eval(), not found["missing_keys"]


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _digest(files: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:20]
