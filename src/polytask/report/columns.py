"""The report's sections on the columns: permutation importance and contributions."""

from collections.abc import Iterator, Mapping
from typing import Any

from polytask.report.page import Section


def column_sections(metrics: Mapping[str, Any]) -> Iterator[Section]:
    yield from ()
