"""Finds components by name, so that configs and saved models never hold an import path."""

import importlib
import inspect
import pkgutil
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import create_model

from polytask.core.errors import PolytaskError, first_line, suggest
from polytask.core.settings import OnlyWith, Record, checked

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Registry(Generic[T]):
    """Holds classes or functions of one kind. A component's keyword-only arguments are its settings.

    Every module under `homes` is imported on first use, so a new file there needs no other line.

    Args:
        kind: What its components are called in messages.
        *homes: The packages or modules that hold the built-in ones.

    Example:
        ```python
        @MODELS.register("mine")
        class Mine(Architecture): ...


        MODELS.names()  # [..., "mine", "mmoe", ...]
        ```
    """

    def __init__(self, kind: str, *homes: str) -> None:
        self.kind = kind
        self._homes = homes  # until they are imported
        self._entries: dict[str, Callable[..., T]] = {}

    def register(self, name: str) -> Callable[[F], F]:
        """Returns a decorator that adds a class or function under this name."""

        def add(component: F) -> F:
            # A built-in one does not import the others, which may derive from it.
            is_built_in = component.__module__.startswith(self._homes)
            taken = (self._entries if is_built_in else self._discover()).get(name, component)
            if taken.__module__ != component.__module__:  # a notebook cell may be run twice
                raise PolytaskError(f"The {self.kind} {name!r} exists already: register yours under another name.")
            self._entries[name] = component
            return component

        return add

    def names(self) -> list[str]:
        """Returns the registered names in alphabetical order."""
        return sorted(self._discover())

    def __getitem__(self, name: str) -> Callable[..., T]:
        if name not in self._discover():
            raise UnknownComponentError(self.kind, name, self.names())
        return self._entries[name]

    def fields(self, name: str) -> dict[str, Any]:
        """Returns each setting's (annotation, default)."""
        component = self[name]
        function = component.__init__ if isinstance(component, type) else component  # type: ignore[misc]
        hints = typing.get_type_hints(function, include_extras=True)
        return {
            key: (hints.get(key, Any), ... if parameter.default is parameter.empty else parameter.default)
            for key, parameter in inspect.signature(function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }

    def check(self, settings: Mapping[str, Any], common: type[Record] = Record) -> dict[str, Any]:
        """Validates `{name: ..., setting: ...}` and fills in the defaults, as plain JSON values.

        `common` holds further settings that every component of this kind takes.
        """
        values = dict(settings)
        name = values.pop("name", "")
        record = create_model(str(name), __base__=common, **self.fields(name))
        return {"name": name, **checked(record, values, self.kind).model_dump(mode="json")}

    def unread(self, settings: Mapping[str, Any]) -> dict[str, str]:
        """Returns the keys of checked settings whose `OnlyWith` does not hold, each with the reason."""
        fields = self.fields(settings["name"]) if settings.get("name") in self.names() else {}
        return {
            key: f"it needs {self.kind}.{mark.key}={str(mark.value).lower()}"
            for key, (annotation, _) in fields.items()
            for mark in reversed(getattr(annotation, "__metadata__", ()))  # so that the first mark gives the reason
            if isinstance(mark, OnlyWith) and settings[mark.key] != mark.value
        }

    def build(self, settings: Mapping[str, Any], *args: Any) -> T:
        """Calls the component that `settings` names with `args` and its own settings."""
        own = self.fields(settings["name"])
        return self[settings["name"]](*args, **{key: settings[key] for key in own if key in settings})

    def _discover(self) -> dict[str, Callable[..., T]]:
        homes, self._homes = self._homes, ()
        for home in map(importlib.import_module, homes):
            for module in pkgutil.iter_modules(getattr(home, "__path__", []), f"{home.__name__}."):
                importlib.import_module(module.name)
        return self._entries


class UnknownComponentError(PolytaskError):
    def __init__(self, kind: str, name: str, valid: Iterable[str]) -> None:
        super().__init__(f"Unknown {kind} {name!r}. {suggest(name, valid)}")
        self.component = f"{kind} {name!r}"


def import_plugins(names: Iterable[str]) -> None:
    """Imports the user's modules, which register their components. The working folder is searched too."""
    for name in names:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            if (module := name.removeprefix("./").removesuffix(".py")).startswith("."):
                raise ImportError("it is outside the working folder")
            importlib.invalidate_caches()
            importlib.import_module(module)
        except ImportError as error:
            raise PolytaskError(
                f"Cannot import the plugin {name!r}: {first_line(error)}. "
                "Name a module that is installed or lies in the working folder."
            ) from None
