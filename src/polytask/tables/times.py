"""Reads the cut dates and the gap of a time split as numbers on its column's axis. A date counts in seconds."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from polytask.core.errors import PolytaskError
from polytask.tables.spec import SplitSpec

MINUTE, HOUR, DAY = 60, 3600, 86_400
UNITS = {
    **{"s": 1, "second": 1, "min": MINUTE, "minute": MINUTE, "h": HOUR, "hour": HOUR},
    **{"": DAY, "d": DAY, "day": DAY, "w": 7 * DAY, "week": 7 * DAY},
}


@dataclass(frozen=True)
class Times:
    spec: SplitSpec
    are_dates: bool  # the column's values; otherwise they are plain numbers

    def start(self, key: str) -> float | None:
        """Reads `val_start` or `test_start`. A date without a time zone is in UTC, as it is in the column."""
        text = getattr(self.spec, key)
        if text is None:
            return None
        if not self.are_dates:
            return self._number(key, text)
        try:
            when = datetime.fromisoformat(text.strip())
        except ValueError:
            raise PolytaskError(
                f"data.split.{key}={text} is not a date. Write it as 2024-06-01, or as 2024-06-01T12:00."
            ) from None
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()

    @property
    def gap(self) -> float:
        text = self.spec.gap
        if text is None:
            return 0.0
        gap = _seconds(text) if self.are_dates else self._number("gap", text)
        if gap < 0:
            raise PolytaskError(f"data.split.gap={text} is negative. Give a length of 0 or more.")
        return gap

    def shown(self, time: float) -> str:
        if not self.are_dates:
            return f"{time:.15g}"
        return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")[:19].removesuffix("T00:00:00")

    def _number(self, key: str, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise PolytaskError(
                f"Column {self.spec.column!r} holds numbers, and data.split.{key}={text} is not one. "
                "Give a number in that column's units."
            )
        return number


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(-?\d+(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    unit = found and UNITS.get(found[2], UNITS.get(found[2].removesuffix("s")))
    if not found or not unit:
        raise PolytaskError(f"data.split.gap={text} is not a length of time. Write it as 30min, 12h, 7d or 2w.")
    return float(found[1]) * unit
