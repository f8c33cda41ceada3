"""scikit-learn's users catch ValueError, and polytask's catch PolytaskError."""

from collections.abc import Iterator
from contextlib import contextmanager

from polytask.core.errors import PolytaskError


class InputError(PolytaskError, ValueError):
    """Bad data or parameters."""


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except PolytaskError as error:
        raise InputError(str(error)) from None
