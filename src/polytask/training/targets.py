"""Checks and builds components that are given by `_target_`, as in Hydra. Only building imports anything."""

import importlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from hydra.utils import instantiate

from polytask.core.errors import PolytaskError, first_line
from polytask.core.registry import Registry

T = TypeVar("T")

TARGET = "_target_"
DOTTED_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


def title(kind: str, settings: Mapping[str, Any]) -> str:
    """Names the component for a message, such as `scheduler=cosine`."""
    return f"{kind}={settings[TARGET] if TARGET in settings else settings['name']}"


def checked_component(registry: Registry[Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the settings of a registered component, or of a `_target_`."""
    return checked_target(registry.kind, settings) if TARGET in settings else registry.check(settings)


def checked_target(key: str, settings: Any) -> dict[str, Any]:
    if not isinstance(settings, Mapping) or TARGET not in settings:
        raise PolytaskError(f"{key} needs a {TARGET}: the import path of its class, beside that class's arguments.")
    if not isinstance(settings[TARGET], str) or not DOTTED_PATH.fullmatch(settings[TARGET]):
        raise PolytaskError(
            f"{key}.{TARGET}={settings[TARGET]!r} is not an import path. Give one such as my_module.MyClass."
        )
    return dict(settings)


def checked_callbacks(entries: Any) -> dict[str, Any]:
    """Checks the entries, and leaves out any at null, which turns off one that a file has added."""
    if not isinstance(entries, Mapping | None):
        raise PolytaskError(f"callbacks must map names to entries: callbacks.my_name.{TARGET}=my_module.MyCallback.")
    if entries and TARGET in entries:
        raise PolytaskError(f"Each callback needs a name of its own: callbacks.my_name.{TARGET}={entries[TARGET]}.")
    kept = {name: entry for name, entry in (entries or {}).items() if entry is not None}
    return {name: checked_target(f"callbacks.{name}", entry) for name, entry in kept.items()}


def build_target(
    key: str, settings: Mapping[str, Any], expected: type[T], *arguments: Any, is_called: bool = True
) -> T:
    """Calls the target with `arguments` and its settings, whether or not they have `_partial_`."""
    if str(Path.cwd()) not in sys.path:  # where plugins are looked for, too
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        make = instantiate({"_convert_": "all", **settings, "_partial_": True})
        built = make(*arguments) if is_called else make
    except Exception as error:  # the target is any code at all
        cause = error
        while isinstance(cause.__cause__, Exception):
            cause = cause.__cause__
        raise PolytaskError(
            f"Cannot build {key} from {settings[TARGET]}: {first_line(cause)}. Check its {TARGET} and its arguments."
        ) from error
    if not isinstance(built, expected):
        raise PolytaskError(
            f"{key}.{TARGET}={settings[TARGET]} gives a {type(built).__name__}. "
            f"Name a subclass of {expected.__module__}.{expected.__name__}."
        )
    return built
