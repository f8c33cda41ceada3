"""Which decimal mark and which date order a column is read with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from polytask.core.errors import PolytaskError, warn
from polytask.tables.io.conventions import Formats
from polytask.tables.io.profile import Evidence, Profile

if TYPE_CHECKING:
    from polytask.tables.io.table import Table


def _usual_decimal(profile: Profile, separator: str | None) -> str | None:
    """1.200 is a plain number, unless commas or a semicolon-separated file make that doubtful."""
    return "." if separator != ";" and not any("," in value.text for value in profile.values) else None


def _usual_date_order(profile: Profile, separator: str | None) -> str | None:
    """Nobody writes the month first with dots."""
    return "dmy" if "." in str(profile.evidence("dmy", "mdy").doubtful)[:3] else None


@dataclass(frozen=True)
class Choice:
    """Two ways to read a cell. `setting` picks one, and `readings` are their names in a `Profile` and in SQL."""

    setting: str
    options: tuple[str, str]
    readings: tuple[str, str]
    macro: str
    hint: str
    usual: Callable[[Profile, str | None], str | None]  # what cells that could be either are taken for

    def sql(self, option: str, cell: str) -> str:
        return f"{self.macro.format(self.readings[self.options.index(option)])}({cell})"

    def other(self, option: str) -> str:
        return self.options[1 - self.options.index(option)]

    def evidence(self, profile: Profile) -> Evidence:
        return profile.evidence(*self.readings)

    def shown_by(self, profile: Profile) -> str | None:
        """The option that more of a column's cells need."""
        evidence = self.evidence(profile)
        if not evidence.first and not evidence.second:
            return None
        return self.options[evidence.second > evidence.first]

    def agreed_by(self, profiles: Sequence[Profile]) -> str | None:
        """The option that all columns with evidence show, if there is one."""
        readable = [each for each in profiles if each.cell_type in ("number", "time")]
        shown = {self.shown_by(each) for each in readable if self.evidence(each).first != self.evidence(each).second}
        return shown.pop() if len(shown) == 1 else None


DECIMAL = Choice(
    "decimal", (".", ","), ("point", "comma"), "as_{}_number", "'.' or ',', the decimal mark", _usual_decimal
)
DATE_ORDER = Choice("date_order", ("dmy", "mdy"), ("dmy", "mdy"), "as_{}_date", "dmy or mdy", _usual_date_order)


class FormatChooser:
    """A setting comes first, then what training stored for the column, and only then what the table's cells show."""

    def __init__(self, table: "Table") -> None:
        self.table = table
        self._agreed: dict[Choice, Any] = {}

    def of(self, name: str | None = None) -> Formats:
        """How a column is written, as far as the table shows; without a name, how the table as a whole is."""
        if name is None:
            return Formats(
                **{each.setting: self._given(each) or self._agreed_on(each) for each in (DECIMAL, DATE_ORDER)}
            )
        profile = self.table.profile(name)
        if profile is None:  # its own CSV would have a point
            return Formats(decimal=self.table.options.decimal or ".", date_order=self.of().date_order)
        chosen = {each.setting: self._given(each) or self._shown(each, profile) for each in (DECIMAL, DATE_ORDER)}
        return Formats(decimal=chosen["decimal"] or ".", date_order=chosen["date_order"])

    def _given(self, choice: Choice) -> Any:
        return getattr(self.table.options, choice.setting)

    def _agreed_on(self, choice: Choice) -> Any:
        if choice not in self._agreed:
            self._agreed[choice] = choice.agreed_by(
                [profile for name in self.table.names if (profile := self.table.profile(name))]
            )
        return self._agreed[choice]

    def _shown(self, choice: Choice, profile: Profile) -> Any:
        """What the column's own cells show, or else what the other columns or the file's separator suggest."""
        usual = choice.usual(profile, self.table.raw.separator)
        if choice is DATE_ORDER:  # dots say more than other columns do
            return choice.shown_by(profile) or usual or self._agreed_on(choice)
        return choice.shown_by(profile) or self._agreed_on(choice) or usual

    def choose(self, choice: Choice, name: str, profile: Profile) -> str:
        """How to read the cells of a column that could be read in two ways."""
        if given := self._given(choice):
            return str(given)
        evidence = choice.evidence(profile)
        trained = self.table.conventions.columns.get(self.table.conventions.key(name))
        stored = trained and (getattr(trained, choice.setting) or choice.usual(profile, self.table.raw.separator))
        if choice is DATE_ORDER and evidence.first and evidence.second and not stored:
            raise PolytaskError(
                f"{self.table.title}: column {name!r} mixes day-first and month-first dates. Write them as 2024-01-31."
            )
        if evidence.doubtful is None:
            return stored or choice.shown_by(profile) or choice.options[0]
        shown, key = self._shown(choice, profile), f"data.{choice.setting}"
        chosen = stored or shown or getattr(self.table.conventions, choice.setting)
        doubt = f"{self.table.title}: {evidence.doubtful!r} in column {name!r} can be read in two ways."
        if chosen is None:
            raise PolytaskError(f"{doubt} Set {key} to {choice.hint}.")
        if chosen != shown:
            suggestion = f" The file suggests {key}={shown!r}: set that if it is right." if shown else ""
            warn(f"{doubt} Reading it as in training, with {key}={chosen!r}.{suggestion}")
        elif trained and not stored:
            warn(f"{doubt} Training had no such cell, so the file's others decide. Set {key}={chosen!r} to be sure.")
        return str(chosen)
