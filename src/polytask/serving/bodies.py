"""Defines what a request may hold."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from polytask.core.errors import PolytaskError

MOST_BYTES = 32 * 2**20
MOST_ROWS = 10_000

Row = dict[str, Any]
Rows = Annotated[list[Row], Field(max_length=MOST_ROWS, fail_fast=True)]


class TooLargeError(PolytaskError):
    pass


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    unseen_tasks: bool = Field(
        default=False, description="Predict for new values of the task column too, with a warning."
    )


class PredictBody(Body):
    rows: Rows
    coverage: float | None = Field(default=None, description="Adds an interval for each number that holds this share.")


class RankBody(Body):
    context: Row
    candidates: Rows
    top: int | None = Field(default=None, ge=1, description="How many to return. By default, all.")


def parsed(kind: type[PredictBody | RankBody], content: bytes) -> PredictBody | RankBody:
    try:
        return kind.model_validate_json(content)
    except ValidationError as errors:
        error = errors.errors(include_input=False)[-1]
    if error["type"] == "too_long":
        raise TooLargeError(f"A request may have at most {MOST_ROWS:,} rows. Send them in several.")
    place = ", ".join(f"data row {part + 1}" if isinstance(part, int) else repr(part[:60]) for part in error["loc"])
    example = '{"rows": [{"column": 1}]}' if kind is PredictBody else '{"context": {...}, "candidates": [{...}]}'
    raise PolytaskError(f"{place or 'The body'}: {error['msg']}. Send JSON such as {example}.")
