"""Settings that a run would accept and never read. A new run is refused them; a stored one goes on as it began.

A setting counts where it differs from its default, and is unused where no run that it is given to reads it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from omegaconf import OmegaConf
from pydantic_core import to_jsonable_python

from polytask.config.settings import COMPONENTS, Settings
from polytask.config.stored import delete
from polytask.core.errors import PolytaskError
from polytask.core.presets import CONF
from polytask.core.settings import Record
from polytask.learners import LEARNERS
from polytask.learners.source import with_source
from polytask.objectives.gradients import GradientOptions
from polytask.pretrained.settings import Backbones
from polytask.strategies import STRATEGIES, Traits
from polytask.tables.io.loading import JSON, PARQUET
from polytask.tables.spec import TableSpec
from polytask.training.targets import TARGET
from polytask.training.trainer_keys import WITHOUT_EFFECT

# Every model stays within the epoch limit. The rest also steer frozen backbones, scoring and a cluster's jobs.
OF_ALL_MODELS = (
    *("trainer.max_epochs", "trainer.accelerator", "trainer.devices", "trainer.deterministic", "trainer.benchmark"),
    *("encoder.text", "encoder.image"),
)
OF_VALIDATION = (
    *("patience", "trainer.val_check_interval"),
    *("trainer.check_val_every_n_epoch", "trainer.limit_val_batches"),
)
COMMON_SETTINGS: dict[str, type[Record]] = {"data": TableSpec, "encoder": Backbones, "gradients": GradientOptions}
OF_FINE_TUNING = ("lr", "warmup", "layers", "augment")


class Gap(NamedTuple):
    """Keys that a run does not read, each with all the keys under it."""

    keys: Sequence[str]
    reason: str
    but: Sequence[str] = ()


def refuse_unused(runs: Sequence[Settings], frames: Collection[str] = (), but: Sequence[str] = ()) -> None:
    """Refuses a setting that none of a command's `runs` reads. `frames` has the `data.` keys given in memory."""
    unread = [unused_keys(settings, frames) for settings in runs]
    read = {key for settings, own in zip(runs, unread, strict=True) for key in changed_keys(settings) if key not in own}
    refused = [
        (key, reason) for own in unread for key, reason in own.items() if key not in read and not _is_under(key, but)
    ]
    if refused:
        key, reason = refused[0]
        raise PolytaskError(f"{key} would have no effect: {reason}. Remove it.")


def unused_keys(settings: Settings, frames: Collection[str] = ()) -> dict[str, str]:
    """Returns the settings that were changed in vain, each with the reason."""
    changed = changed_keys(settings) | {f"data.{key}": None for key in frames}
    if settings.on_loaders:
        gaps = [
            Gap(["encoder", "sparse_lr", "model.routing"], "it is for tables, and the backbone is the encoder here")
        ]
    else:
        gaps = [*_of_the_model(settings, changed), *_of_the_data(settings, frames)]
    gaps += [*_of_the_training(settings), *_of_the_components(settings)]
    return {
        key: gap.reason
        for gap in reversed(gaps)
        for key in changed
        if _is_under(key, gap.keys) and not _is_under(key, gap.but)
    }


def without_unused(settings: Settings) -> Settings:
    """Fits stored settings for a new run. One model of a comparison, say, holds the settings of the others."""
    values = settings.model_dump(mode="json")
    with_frame = unused_keys(settings, ["val_path"])  # stored settings do not say whether the run had one
    for key in (key for key in unused_keys(settings) if key in with_frame):
        if key in COMPONENTS:
            values[key] = dict(_yaml(f"{key}/{_default_option(key)}"))
        elif key in values:
            values[key] = _yaml("config")[key]
        else:
            delete(values, key)
    return Settings.checked(values)


def _is_under(key: str, prefixes: Sequence[str]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


# What was changed


def changed_keys(settings: Settings) -> dict[str, Any]:
    """Returns, by dotted key, the values that are neither the chosen option's default nor the component's own."""
    values, top = settings.model_dump(mode="json"), _yaml("config")
    changed = {key: value for key, value in values.items() if key in top and value != top[key]}
    changed |= _differences("trainer", values["trainer"], [_yaml("trainer/default")])
    for config_group, registry in COMPONENTS.items():
        own = dict(values[config_group])
        name = own.pop("name", None)
        if name != _default_option(config_group):
            changed[config_group] = name
        if name in registry.names() and TARGET not in own:
            changed |= _differences(config_group, own, _defaults(config_group, name))
    return changed


def _default_option(config_group: str) -> str:
    return str(next(entry[config_group] for entry in _yaml("config")["defaults"][1:] if config_group in entry))


def _defaults(config_group: str, name: str) -> list[dict[str, Any]]:
    registry = COMPONENTS[config_group]
    own = {key: default for key, (_, default) in registry.fields(name).items()}
    common = LEARNERS.common(name) if config_group == "model" else COMMON_SETTINGS.get(config_group, Record)
    return [
        _yaml(f"{config_group}/{name}"),
        to_jsonable_python(own, serialize_unknown=True) | common().model_dump(mode="json"),
    ]


def _differences(prefix: str, values: Mapping[str, Any], defaults: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in values.items():
        usual = [source[key] for source in defaults if key in source]
        if isinstance(value, Mapping) and value and any(isinstance(default, Mapping) and default for default in usual):
            found |= _differences(f"{prefix}.{key}", value, [default for default in usual if default])
        elif value is not None and value not in usual:
            found[f"{prefix}.{key}"] = value
    return found


@cache
def _yaml(option: str) -> dict[str, Any]:
    """Reads one of polytask's own files over the option that it builds on. A plugin's option has none."""
    path = CONF / f"{option}.yaml"
    values = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path))) if path.exists() else {}
    base = values.get("defaults", ["_self_"])[0]
    return values if base == "_self_" else _yaml(f"{Path(option).parent}/{base}") | values


# What a run does not read


def _of_the_model(settings: Settings, changed: Mapping[str, Any]) -> Iterator[Gap]:
    name, encoder = settings.model["name"], settings.encoder
    if settings.source:
        yield from _inherited(settings, changed)
    elif unread := settings.learner.unread_settings():
        yield Gap(unread, f"it is for neural models, and model={name} trains none", but=OF_ALL_MODELS)
    elif encoder.get("sparse", False) is False:
        yield Gap(["sparse_lr"], "this encoder has no sparse embeddings")
    if encoder.get("frequencies") and (encoder.get("bins") or encoder.get("smooth") is False):
        yield Gap(["encoder.frequencies"], "it needs encoder.smooth=true and encoder.bins=0")
    if "folds" in settings.model and None not in settings.model.values():
        yield Gap(["model.folds"], "they choose the penalties that are null, and all are given")
    if settings.model.get("routing") and not settings.data["task_column"] and not settings.source:
        yield Gap(["model.routing"], "it needs data.task_column")
    for role, backbone in settings.backbones:
        if not backbone.is_tuned:
            keys = [f"encoder.{role}.{key}" for key in OF_FINE_TUNING if getattr(backbone, key, True) is not False]
            yield Gap(keys, f"it needs encoder.{role}.mode=finetune")
    if not settings.backbones.tuned and not settings.source:
        yield Gap(["optimizer.backbone_lr"], "it needs encoder.text.mode=finetune or encoder.image.mode=finetune")
    if not settings.backbones.text.model:
        yield Gap(["encoder.text.length"], "it needs encoder.text.model")


def _inherited(settings: Settings, changed: Mapping[str, Any]) -> Iterator[Gap]:
    """A run that starts from a model has that model's encoder and architecture. Saying them again is no change."""
    keys = [key for key in changed if _is_under(key, ("model", "encoder")) and not _is_under(key, OF_ALL_MODELS)]
    with suppress(PolytaskError, AttributeError, KeyError):  # the run says what is wrong with its source
        source = with_source(settings)[1] if keys else None
        stored: Any = source.module.settings if source else {}
        for key in keys:
            config_group, _, setting = key.partition(".")
            value = stored[config_group].get(setting or "name")
            if to_jsonable_python(value) != changed[key] and setting != "routing":
                yield Gap([key], f"the run keeps the network of {settings.source}, which has {key}={value}")


def _of_the_training(settings: Settings) -> Iterator[Gap]:
    data, strategy, trainer = settings.data, settings.strategy, settings.trainer
    for key, reason in WITHOUT_EFFECT.items():
        yield Gap([f"trainer.{key}"], reason)
    if not trainer.get("gradient_clip_val"):
        yield Gap(["trainer.gradient_clip_algorithm"], "it needs trainer.gradient_clip_val")

    if settings.gradients["wrt"] == "features" and not settings.combines_gradients:
        yield Gap(["gradients.wrt"], "it needs a gradient method, such as gradients=pcgrad")
    balancing = ["gradients", "weighting"] if settings.weighting_class.compares_tasks else ["gradients"]
    shares_stages = any(len(tasks) > 1 for tasks in strategy.get("order", ()))
    if Traits.of(strategy.get("first", strategy["name"])).one_task_a_step and not shares_stages:
        yield Gap(balancing, f"it compares the tasks of a step, and strategy={strategy['name']} has one task a step")
    is_alone = (
        len(data["tasks"]) == 1
        if settings.on_loaders
        else len(data["targets"]) + len(data["tasks"]) == 1 and not data["task_column"]
    )
    if is_alone and not settings.source:
        yield Gap(balancing, "it compares tasks, and there is only one")


def _of_the_data(settings: Settings, frames: Collection[str]) -> Iterator[Gap]:
    data, strategy = settings.data, settings.strategy["name"]
    has_validation = data["split"]["val"] != 0 or data["val_path"] or "val_path" in frames or settings.fold_count
    if not has_validation and not Traits.of(strategy).needs_task_column:
        yield Gap(OF_VALIDATION, "data.split.val=0 leaves no rows to validate on")

    if not data["group"] and not settings.source:
        yield Gap(["data.top_k"], "ranking metrics need data.group")
    if data["streaming"] is False or not settings.streams:
        yield Gap(["data.cache_dir"], "this run keeps its rows in memory")
    if not Traits.of(strategy).reads_target_rows and STRATEGIES[strategy].__module__.startswith("polytask."):
        yield Gap(["data.target_path"], f"strategy={strategy} reads no such rows, as strategy=domain_adaptation does")
    for part in ("val", "test"):
        if data["split"][part] and (data[f"{part}_path"] or f"{part}_path" in frames):
            yield Gap([f"data.split.{part}"], f"data.{part}_path gives those rows")

    # A folder or a pattern may hold any kind of file.
    entries = [data, *data["join"], *data["tasks"]]
    paths = [path for entry in entries for key in entry if key.endswith("path") for path in entry[key] or ()]
    suffixes = {Path(path).suffix.lower() for path in paths}
    if suffixes <= {*PARQUET, *JSON, ".csv", ".tsv"}:
        yield Gap(["data.sheet"], "no file is a workbook")
    if suffixes <= set(PARQUET):
        yield Gap(["data.csv", "data.encoding"], "no file is text")


def _of_the_components(settings: Settings) -> Iterator[Gap]:
    """Finds the settings that a component marks with `OnlyWith`."""
    for config_group, registry in COMPONENTS.items():
        for key, reason in registry.unread(getattr(settings, config_group)).items():
            yield Gap([f"{config_group}.{key}"], reason)
