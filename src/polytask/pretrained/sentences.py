"""Loads and saves text backbones with sentence-transformers, as a transformer and then steps such as pooling."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from polytask.core.errors import PolytaskError
from polytask.pretrained.store import CONFIG, LOADING, NO_CODE, library, load_checked

MODULES = "modules.json"
# Without one of these the library falls back on defaults, even if it only could not ask the hub for it.
OPTIONAL_FILES = ("config_sentence_transformers.json", "sentence_bert_config.json")
# What saving notes of the machine and of the connection. Without it, one backbone gives the same files everywhere.
CIRCUMSTANCES = {
    "config_sentence_transformers.json": ("__version__",),
    "tokenizer_config.json": ("is_local", "local_files_only"),
}


def sentence_model(location: str, **options: Any) -> Any:
    """Loads the `SentenceTransformer` at a name on the hub or in a folder, on the CPU. It runs no code from there."""
    model = library("sentence_transformers", "text").SentenceTransformer(
        location, device="cpu", model_kwargs=dict(LOADING), **NO_CODE, **options
    )
    if set(model.modalities) - {"text", "message"}:  # it would open the files and URLs that texts name
        raise ValueError("it reads more than text")
    return model.eval()


def checked_sentence_model(source: str) -> Any:
    """Loads one from a user's source, and refuses it wherever the library would put a default in for what it lacks."""
    modules = settings_file(source, MODULES) or []
    if not modules and Path(source, "1_Pooling").is_dir():
        raise ValueError(f"it has a pooling, but no {MODULES} that lists it")
    for name in OPTIONAL_FILES if modules else ():
        settings_file(source, name)
    for module in (module for module in modules[1:] if not module["type"].endswith("Normalize")):  # it needs no file
        activation = (settings_file(source, f"{module['path']}/config.json") or {}).get("activation_function", "torch.")
        if not activation.startswith("torch."):
            raise ValueError(f"its activation {activation} is code of its own")
    # On the left, the padding would shift a text by the length of its neighbours.
    model = sentence_model(source, processor_kwargs={"padding_side": "right"}, local_files_only=Path(source).is_dir())
    if is_transformer(model[0]):
        inner, tokenizer = model[0].model, model.tokenizer
        load_checked(type(inner), source, config=inner.config, subfolder=modules[0]["path"] if modules else "")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.convert_ids_to_tokens(0)  # it is masked, so any will do
        if model[0].do_lower_case:  # saving forgets it, where the tokenizer's class builds its own normalizer
            model[0].config_keys = [*model[0].config_keys, "do_lower_case"]
    return model


def save_sentence_model(model: Any, folder: Path) -> None:
    model.save(str(folder), create_model_card=False)
    for name, keys in CIRCUMSTANCES.items():
        for path in folder.rglob(name):
            content = json.loads(path.read_text("utf-8"))
            path.write_text(json.dumps({key: value for key, value in content.items() if key not in keys}), "utf-8")


def settings_file(source: str, name: str) -> Any:
    """Returns the content of a backbone's JSON file, or None if it is known to have no such file."""
    hub, path = library("huggingface_hub", "text"), Path(source, name)
    if Path(source).is_dir():
        return json.loads(path.read_text("utf-8")) if path.is_file() else None
    try:
        return json.loads(Path(hub.hf_hub_download(source, name)).read_text("utf-8"))
    except hub.errors.LocalEntryNotFoundError as error:
        if not _is_known_to_lack(hub, source, name, error):
            raise PolytaskError(
                f"Cannot use encoder.text.model={source}: the hub cannot be reached, and its cache lacks {name}, "
                "which says how texts are read. Connect once, or name a folder with the whole model."
            ) from None
    except hub.errors.EntryNotFoundError:
        pass
    return None


def _is_known_to_lack(hub: Any, source: str, name: str, error: Exception) -> bool:
    """Asks the cache's note or list of files, or else a mirror's answer, which the hub's client does not note."""
    if hub.try_to_load_from_cache(source, name) is not None:
        return True
    with suppress(OSError, hub.errors.CachedRepoTreeNotFoundError):
        hub.snapshot_download(source, allow_patterns=[CONFIG])  # which keeps the list for use without a connection
        return name not in {file.path for file in hub.get_cached_repo_tree(source)}
    return isinstance(answer := error.__cause__, hub.errors.HfHubHTTPError) and answer.response.status_code == 404


def is_transformer(module: nn.Module) -> bool:
    return isinstance(module, _modules().Transformer)


def is_static(module: nn.Module) -> bool:
    return isinstance(module, _modules().StaticEmbedding)


def described_steps(model: Any) -> list[dict[str, Any]]:
    """Returns the modules after the first, as JSON."""
    steps = [{"name": type(step).__name__, "settings": step.get_config_dict()} for step in list(model)[1:]]
    return list(json.loads(json.dumps(steps)))


def built_steps(steps: Sequence[Mapping[str, Any]]) -> nn.Sequential:
    """Builds those modules untrained. A description can name only the library's steps and PyTorch's activations."""
    modules, built = _modules(), nn.Sequential()
    for step in steps:
        step_class, settings = _class_in(modules, step["name"]), dict(step["settings"])
        if issubclass(step_class, modules.InputModule):
            raise ValueError(f"{step['name']} cannot follow a transformer")
        if activation := settings.get("activation_function"):
            settings["activation_function"] = _class_in(nn, activation.rpartition(".")[2])()
        built.append(step_class(**settings))
    return built


def _modules() -> Any:
    library("sentence_transformers", "text")
    return library("sentence_transformers.sentence_transformer.modules", "text")


def _class_in(package: Any, name: str) -> Any:
    found = getattr(package, name, None)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise ValueError(f"{package.__name__} has no module {name}")
    return found
