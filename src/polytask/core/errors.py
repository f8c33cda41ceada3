"""Defines the error and the warning that users see."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class PolytaskError(Exception):
    """Reports bad input or settings. The message is one line that names the cause and the fix.

    Example:
        ```python
        try:
            polytask.fit("my.csv", ["no_such_column"])
        except polytask.PolytaskError as error:
            print(error)
        ```
    """


class InputError(PolytaskError, ValueError):
    """An estimator got bad data or parameters. It is a ValueError too, which is what scikit-learn's users catch."""


class DataWarning(UserWarning):
    """Tells of something in the data that may change the result, and what was done about it.

    Example:
        ```python
        warnings.simplefilter("error", polytask.DataWarning)  # stop at any doubt about the data
        ```
    """


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


@contextmanager
def noted() -> Iterator[list[str]]:
    """Collects the warnings about the data, which still reach the user as they arise."""
    messages: list[str] = []
    with warnings.catch_warnings():
        show = warnings.showwarning

        def note(message: Any, category: type[Warning], *rest: Any) -> None:
            if category is DataWarning:
                messages.append(str(message))
            show(message, category, *rest)

        warnings.showwarning = note  # type: ignore[assignment]
        yield messages


@contextmanager
def unshown_warnings() -> Iterator[None]:
    """Hides the warnings about the data from the user. They can still be `noted` within."""
    with warnings.catch_warnings(action="always", category=DataWarning):
        show = warnings.showwarning

        def show_others(message: Any, category: type[Warning], *rest: Any) -> None:
            if category is not DataWarning:
                show(message, category, *rest)

        warnings.showwarning = show_others  # type: ignore[assignment]
        yield


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints our warnings as one line each, and hides those of libraries unless `python -W default` asks for them."""

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if category is DataWarning or sys.warnoptions:
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=DataWarning):
        warnings.showwarning = show
        yield


def listing(names: Iterable[object], most: int = 20) -> str:
    """Joins names for a message, and cuts the list short when there are many."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def suggest(name: object, valid: Iterable[str]) -> str:
    """Writes the sentence that follows "unknown name": it offers the nearest valid name, or else all of them."""
    by_case = {option.casefold(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).casefold(), by_case, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean {by_case[nearest[0]]!r}?"
    return f"Choose from: {listing(by_case.values())}." if by_case else "There are none to choose from."


def first_line(error: BaseException) -> str:
    """Shortens a library's error so that it can be quoted inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].strip().rstrip(".") if lines else type(error).__name__


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
