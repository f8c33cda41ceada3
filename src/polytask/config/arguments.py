"""The arguments of the Python entry points, as settings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from polytask.config.names import from_python
from polytask.core.errors import PolytaskError
from polytask.core.settings import column_names
from polytask.data.catalogue import SOURCES
from polytask.data.io.sources import paths_in
from polytask.data.spec import TableSpec


class Arguments(NamedTuple):
    frames: dict[str, Any]  # tables in memory, by the `data.` key that they stand for
    table: dict[str, Any]  # the other `data.` settings, without that prefix
    others: dict[str, Any]


def sorted_arguments(data: Any, targets: Sequence[str] | str, settings: Mapping[str, Any]) -> Arguments:
    _require_names(data, targets)
    given: dict[str, Any] = {} if data is None else {"path": data}
    if named := column_names(targets, data):
        given["targets"] = named
    given |= settings
    frames = {key: given.pop(key) for key in SOURCES if given.get(key) is not None and paths_in(given[key]) is None}
    table = {key: from_python(key, given.pop(key), data) for key in list(given) if key in TableSpec.model_fields}
    return Arguments(frames, table, given)


def _require_names(data: Any, targets: Any) -> None:
    """scikit-learn's habit, fit(X, y), gives values where names belong."""
    is_array = hasattr(data, "shape") and not hasattr(data, "columns")
    is_matrix = len(getattr(targets, "shape", ())) > 1
    if is_array or is_matrix or _has_one_per_row(data, column_names(targets, data)):
        raise PolytaskError(
            "fit takes one table that holds both inputs and labels, and the names of its label columns; not arrays "
            'X and y. Put them together: polytask.fit(pandas.DataFrame(X).assign(y=y), targets=["y"]).'
        )


def _has_one_per_row(frame: Any, targets: Sequence[Any]) -> bool:
    if not hasattr(frame, "shape") or len(targets) != frame.shape[0] or len(targets) < 2:
        return False
    names = set(map(str, getattr(frame, "column_names", frame.columns)))
    return sum(str(each) in names for each in set(map(str, targets))) < len(targets) / 2
