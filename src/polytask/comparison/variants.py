"""Reads `variants`, and lays each one's settings over the common ones."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from polytask.config.arguments import sorted_arguments
from polytask.config.assignments import Assignments, choice_of, nested, root_of
from polytask.config.overrides import map_leaves
from polytask.config.settings import COMPONENTS
from polytask.core.errors import PolytaskError
from polytask.loaders.tasks import OWN
from polytask.training.targets import TARGET

OF_THE_WHOLE = ("hydra", "config", "config_dir", "resume", "search", "seeds", "models", "metric", "metrics", "variants")
OBJECT_KEYS = {"data": "loaders", "backbone": "backbone", "tasks": "tasks"}  # a variant's key, and its name in a run
EXAMPLE = "variants={plain: {}, famo: {weighting: famo}}"


class Variant(NamedTuple):
    given: Assignments
    objects: Mapping[str, Any]  # frames, or a run's `loaders`, `backbone` and `tasks`

    @classmethod
    def of(cls, settings: Mapping[str, Any], on_loaders: bool) -> "Variant":
        """Takes settings as `fit` does."""
        if on_loaders:
            others = dict(settings)
            own = [key for key in OBJECT_KEYS if not _is_plain(others.get(key))]
            objects = {OBJECT_KEYS[key]: others.pop(key) for key in own}
            table = {"tasks": others.pop("tasks")} if "tasks" in others else {}
        elif "backbone" in settings:
            raise PolytaskError("backbone is for your own loaders. Set encoder.text.model or encoder.image.model.")
        else:
            objects, table, others = sorted_arguments(None, (), settings)
        given = _with_flat_backbone(nested({"data": table}) | nested(others))
        if key := next((key for key in given if root_of(key) in OF_THE_WHOLE), None):
            raise PolytaskError(f"{key} is a setting of the whole comparison. Give it outside variants.")
        if "folds" in given:
            raise PolytaskError("folds changes which rows are scored, and all need the same. Give it outside variants.")
        return cls(given, objects)

    def over(self, common: Assignments) -> Assignments:
        """Returns the common settings with its own on top. Those of a component that it replaces are left out."""
        common = _with_flat_backbone(common)
        merged = {key: values for key, values in common.items() if not self._outdates(key, common)}
        for key, values in self.given.items():
            earlier = merged.pop(key, [])  # so that its own come later, and win
            merged[key] = [_merged(earlier[0], values[0])] if earlier and values else values
        return merged

    def _outdates(self, key: str, common: Assignments) -> bool:
        root, setting = root_of(key), key.partition(".")[2].partition(".")[0]
        if f"~{key}" in self.given or f"~{root}" in self.given or (root == "backbone" and root in self.objects):
            return True
        theirs, ours = choice_of(common, root), choice_of(self.given, root)
        if root not in (*COMPONENTS, "backbone") or not theirs or not ours or theirs == ours or key == "data.tasks":
            return False
        registry = COMPONENTS.get(root)
        if registry is None or not {*theirs, *ours} <= {*registry.names()}:
            return True
        return setting in registry.fields(theirs[0]) and setting not in registry.fields(ours[0])

    def objects_over(self, common: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the objects of its runs. One that it replaces by a setting, such as a frame by a path, is left out."""
        keys = {"loaders": f"data.{TARGET}", "backbone": f"backbone.{TARGET}"}
        kept = {name: value for name, value in common.items() if keys.get(name, f"data.{name}") not in self.given}
        return kept | dict(self.objects)

    def sets(self, key: str) -> bool:
        """Says whether it sets this key, one above it or one under it."""
        return any(f"{key}.".startswith(f"{own}.") or own.startswith(f"{key}.") for own in self.given)

    def stored(self) -> dict[str, Any]:
        """Describes it in the same way whether it was typed or passed from Python."""
        return dict(map_leaves(lambda value: str(value).lower(), self.given)) | dict.fromkeys(self.objects, OWN)


COMMON = Variant({}, {})


def take_variants(given: Assignments) -> dict[str, dict[str, Any]]:
    """Takes `variants={a: {...}}`, `variants.a={...}` and `variants.a.key=value` out of `given`."""
    variants: dict[str, dict[str, Any]] = {}
    for key in [key for key in given if root_of(key) == "variants"]:
        values = given.pop(key)
        if len(values) != 1:
            raise PolytaskError(f"{key} takes one value. Give each a variant of its own: {EXAMPLE}.")
        value = values[0]
        for part in reversed(key.split(".", 2)[1:]):
            value = {part: value}
        if value is None:
            continue
        if not isinstance(value, Mapping) or not all(isinstance(own or {}, Mapping) for own in value.values()):
            raise PolytaskError(f"variants maps each name to its settings, as in {EXAMPLE}.")
        for name, own in value.items():
            if not str(name).strip() or not str(name).isprintable():
                raise PolytaskError(f"A variant cannot be called {name!r}. Give it a name on one line.")
            variants.setdefault(str(name), {}).update(own or {})
    return variants


def read_variants(asked: Mapping[str, Mapping[str, Any]], on_loaders: bool) -> dict[str, Variant]:
    variants = {}
    for name, settings in asked.items():
        with naming(name):
            variants[name] = Variant.of(settings, on_loaders)
    return variants


@contextmanager
def naming(variant: str | None) -> Iterator[None]:
    """Says in an error which variant it is about."""
    try:
        yield
    except PolytaskError as error:
        if variant is None:
            raise
        raise PolytaskError(f"In the variant {variant!r}: {error}") from error.__cause__


def _is_plain(value: Any) -> bool:
    """Says whether a value is a setting, with no object of the user's in it."""
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | os.PathLike)


def _with_flat_backbone(given: Assignments) -> Assignments:
    flat: Assignments = {}
    for key, values in given.items():
        is_mapping = key == "backbone" and isinstance(values[0], Mapping)
        flat |= nested(values[0], "backbone.") if is_mapping else {key: values}
    return flat


def _merged(common: Any, own: Any) -> Any:
    if not isinstance(common, Mapping) or not isinstance(own, Mapping) or TARGET in own:
        return own
    return {**common, **{key: _merged(common.get(key), value) for key, value in own.items()}}
