"""Checks settings against their annotations, with errors that name the key and the fix."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError

from polytask.core.errors import PolytaskError, suggest


def as_list(value: Any) -> Any:
    """Lets `key=a` stand for `key=[a]`."""
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


def column_names(given: Any, frame: Any) -> list[Any]:
    """Turns one name or several into a list. A frame may name its columns with numbers, dates or tuples."""
    if isinstance(given, tuple) and given not in list(getattr(frame, "columns", ())):
        return list(given)
    if isinstance(given, str | bytes | tuple) or not isinstance(given, Iterable):
        return [] if given is None else [given]
    return list(given)


Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, le=1)]
Strength = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Sizes = Annotated[tuple[Count, ...], BeforeValidator(as_list)]
Layers = Annotated[tuple[Count, ...], Field(min_length=1), BeforeValidator(as_list)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
# Absolute, so that a run can be resumed from another folder.
Location = Annotated[str, AfterValidator(lambda path: str(Path(path).expanduser().absolute()))]


@dataclass(frozen=True)
class OnlyWith:
    """In `Annotated`, marks a component's setting that is read only where another of its settings has a value."""

    key: str
    value: Any


class Record(BaseModel):
    """Holds frozen values, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    @classmethod
    def known_keys(cls, values: Mapping[str, Any]) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            known = cls.known_keys(values)
            if unknown := [key for key in values if key not in known]:
                key = unknown[0]
                raise PydanticCustomError("unknown_key", "unknown key {key}", {"key": key, "hint": suggest(key, known)})
        return values


R = TypeVar("R", bound=Record)


def checked(record: type[R], values: Any, prefix: str = "") -> R:
    """Builds `record` from `values`. An error calls the keys `prefix.key`."""
    try:
        return record.model_validate(values)
    except ValidationError as errors:
        raise PolytaskError(_explain(errors.errors()[0], prefix, values)) from None


def checked_fields(instance: Any) -> None:
    """Checks a dataclass's values against its annotations."""
    hints = get_type_hints(type(instance), include_extras=True)
    annotations: dict[str, Any] = {field.name: (hints[field.name], ...) for field in fields(instance)}
    checked(
        create_model("Settings", __base__=Record, **annotations), {key: getattr(instance, key) for key in annotations}
    )


def _explain(error: Mapping[str, Any], prefix: str, values: Any) -> str:
    path = [prefix] if prefix else []
    for part in error["loc"]:  # pydantic also lists the types of a union, which are not keys
        if isinstance(values, Mapping) and (part in values or error["type"] == "missing"):
            path, values = [*path, str(part)], values.get(part)
        elif isinstance(values, list | tuple) and isinstance(part, int):
            path, values = [*path, str(part)], values[part]
    key = ".".join(path)
    found = error["input"]
    context = error.get("ctx", {})
    match error["type"]:
        case "unknown_key":
            return f"Unknown key {'.'.join([*path, str(context['key'])])!r}. {context['hint']}"
        case "literal_error":
            return f"Unknown {key} {found!r}. {suggest(found, re.findall(r'''[']([^']*)[']''', context['expected']))}"
        case "missing":
            return f"{key} is needed: give it a value."
        case "value_error":
            return str(context["error"])
    return f"{key}={found!r} is not valid: {error['msg'][0].lower()}{error['msg'][1:]}."
