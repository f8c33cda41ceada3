"""Which models a comparison trains, and with what settings.

A model goes by the name of its option in the config group `model`. For an option of the user's, that is not `model.name`.
"""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from polytask.comparison.variants import COMMON, Variant, naming
from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, choice_of
from polytask.config.composing import config_for, values_of
from polytask.config.settings import Settings
from polytask.config.unused import unused_keys, without_unused
from polytask.core.errors import PolytaskError
from polytask.learners.base import NO_BALANCING
from polytask.learners.registry import LEARNERS, shares
from polytask.learners.solved.base import DesignOptions
from polytask.linear.grams import MOST_NUMBERS
from polytask.nn.bias import BiasTerm
from polytask.tables.dataset import TableDataset
from polytask.tables.design import Design

TREES = "lightgbm"
SMALL_TASK = 2000  # training rows, under which linear models are worth a try
FEW_TASKS = 32
NARROW = 300  # columns, past which their cross-validation is slow


def suits_solving(data: TableDataset) -> bool:
    """Says whether the solved models can train on this data."""
    return not data.shards and BiasTerm.INPUT not in data.schema.inputs


def suitable_models(data: TableDataset) -> list[str]:
    schema, tasks = data.schema, len(data.schema.tasks)
    networks = ["shared_bottom", "mmoe", "ple"]
    if any(target.given for target in schema.targets):
        networks.append("esmm")
    width = Design(schema, DesignOptions().levels, []).width + schema.numeric
    is_narrow = width <= NARROW and schema.group_count * schema.offsets[-1] * (width + 2) ** 2 <= MOST_NUMBERS
    suits_linear = is_narrow and suits_solving(data) and all(target.least_squares for target in schema.targets)
    if not suits_linear or data.labelled.median() >= SMALL_TASK:
        return networks if tasks <= FEW_TASKS else networks[:1]
    linear = ["shared_ridge", "mtrl"] if schema.groups else ["mtrl"]
    return [*linear, "shared_bottom", "mmoe"] if tasks <= FEW_TASKS else linear


class Entry(NamedTuple):
    """Says what one row of a comparison trains."""

    option: str | None  # of `model`; None for the default
    variant: str | None = None


def entries_for(options: Sequence[str], variants: Mapping[str, Variant]) -> dict[str, Entry]:
    """Gives each variant every one of the models, unless it names its own."""
    own_models = {name: choice_of(variant.given, "model") for name, variant in variants.items()}
    entries = {option: Entry(option) for option in options} if all(own_models.values()) else {}
    for variant, own in own_models.items():
        chosen: Sequence[str | None] = own or options or [None]
        for option in chosen:
            name = f"{option} {variant}" if len(chosen) > 1 else variant
            if entries.setdefault(name, Entry(option, variant)).variant != variant:
                raise PolytaskError(f"Two rows would be called {name!r}. Rename the variant {variant!r}.")
    return entries


def with_baselines(
    entries: Mapping[str, Entry],
    given: Assignments,
    location: ConfigLocation,
    variants: Mapping[str, Variant],
    trees: bool,
) -> dict[str, Entry]:
    """Lists the baselines first, then the models, then LightGBM if it is installed."""
    names = []
    for entry in entries.values():
        with naming(entry.variant):
            is_known = entry.option in LEARNERS.names()
            names.append(entry.option if is_known else _values(entry, given, location, variants)["model"]["name"])
    baselines = [baseline for name in names if (baseline := LEARNERS[str(name)].baseline)] or ["single_task"]
    for name in baselines:
        if name in variants and variants[name] != Variant({"model": [name]}, {}):
            raise PolytaskError(f"{name!r} is the baseline's name. Rename that variant.")
    first = {name: Entry(name) for name in baselines}
    return first | dict(entries) | first | ({TREES: Entry(TREES)} if trees and find_spec(TREES) else {})


def settings_for(
    entries: Mapping[str, Entry], given: Assignments, location: ConfigLocation, variants: Mapping[str, Variant]
) -> dict[str, Settings]:
    """Gives a setting to every model that takes it. One that suits none of those that it is for is refused."""
    values, names, keys = {}, {}, {}
    for row, entry in entries.items():
        with naming(entry.variant):
            values[row] = _values(entry, given, location, variants)
            names[row] = values[row]["model"]["name"]
            keys[row] = _model_keys(names[row])

    def given_to(row: str, key: str) -> list[str]:
        """Lists the rows that have their value for a key from where this one has it."""
        variant = entries[row].variant
        is_own = variant and variants[variant].sets(key)
        return [other for other, entry in entries.items() if not is_own or entry.variant == variant]

    sharing_first = sorted(entries, key=lambda row: not shares(names[row]))  # an error names the user's model
    replacements = {}
    for row in sharing_first:
        own = values[row]
        own["model"] = {
            key: value
            for key, value in own["model"].items()
            if key in keys[row] or not any(key in keys[other] for other in given_to(row, f"model.{key}"))
        }
        with naming(entries[row].variant):
            replacements[row] = LEARNERS.build(LEARNERS.check(own["model"])).replacements(own)
    baselines = [row for row, name in names.items() if LEARNERS[name].baseline == name and not entries[row].variant]
    others_balance = any("weighting" not in replacements[row] for row in entries if row not in baselines)

    settings = {}
    for row in sharing_first:
        own = values[row]
        changes = {
            key: value
            for key, value in replacements[row].items()
            if any(key not in replacements[other] for other in given_to(row, key))
        }
        if "trainer" in changes and "hydra/launcher" in given and "ddp" in own["trainer"].values():
            changes["trainer"]["devices"] = "auto"  # a cluster's job has as many as the networks ask for
        if others_balance and row in baselines:
            changes |= NO_BALANCING
        with naming(entries[row].variant):
            settings[row] = Settings.checked(own | changes)
            if settings[row].model.get("distil"):
                raise PolytaskError("A distilled model has no predictions for the folds. Compare without model.distil.")
            if settings[row].source:
                key = "init" if settings[row].init else "strategy.source"
                raise PolytaskError(f"{key} fixes the model, so there is nothing to compare. Remove it.")
    return {row: settings[row] for row in entries}


def refuse_unused_in_variants(
    models: Mapping[str, Settings],
    entries: Mapping[str, Entry],
    variants: Mapping[str, Variant],
    frames: Mapping[str, Any],
) -> None:
    """Refuses a variant's setting that none of its own models reads, even if another variant's does."""
    for name, variant in variants.items():
        rows = [row for row, entry in entries.items() if entry.variant == name]
        unread = [unused_keys(models[row], variant.objects_over(frames)) for row in rows]
        for key, reason in unread[0].items() if unread else ():
            is_own = any(f"{key}.".startswith(f"{own}.") for own in variant.given if own == key or "." in own)
            if is_own and all(key in others for others in unread):
                raise PolytaskError(f"In the variant {name!r}: {key} would have no effect: {reason}. Remove it.")


def without_repeats(
    models: Mapping[str, Settings], entries: Mapping[str, Entry], variants: Mapping[str, Variant]
) -> dict[str, Settings]:
    """Trains a model once for variants that it cannot tell apart, as a linear one cannot two weightings."""
    kept: dict[str, Settings] = {}
    seen = []
    for row, settings in models.items():
        variant = entries[row].variant
        if variant and variant != row and not variants[variant].objects:
            if (read := without_unused(settings)) in seen:
                continue
            seen.append(read)
        kept[row] = settings
    return kept


def _values(
    entry: Entry, given: Assignments, location: ConfigLocation, variants: Mapping[str, Variant]
) -> dict[str, Any]:
    own = (variants[entry.variant] if entry.variant else COMMON).over(given)
    values = values_of(config_for(({"model": [entry.option]} if entry.option else {}) | own, location))
    if "name" not in values["model"]:
        raise PolytaskError(
            f"model={entry.option} does not say which model it is. Add a line such as `name: ple` to its file."
        )
    return values


def _model_keys(name: str) -> set[str]:
    return {"name", *LEARNERS.fields(name), *LEARNERS.common(name).model_fields}
