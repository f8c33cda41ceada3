"""Decides which decimal mark and which date order a column is read with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from polytask.core.errors import PolytaskError, warn
from polytask.tables.io.conventions import Conventions, Formats
from polytask.tables.io.profile import Evidence, Profile
from polytask.tables.spec import ReadOptions


def _usual_decimal(profile: Profile, separator: str | None) -> str | None:
    """Takes 1.200 for a plain number, unless commas or a semicolon-separated file make that doubtful."""
    return "." if separator != ";" and not any("," in value.text for value in profile.values) else None


def _usual_date_order(profile: Profile, separator: str | None) -> str | None:
    """Takes dates with dots for day-first, since nobody writes the month first with dots."""
    return "dmy" if "." in str(profile.evidence("dmy", "mdy").doubtful)[:3] else None


@dataclass(frozen=True)
class Choice:
    """Describes two ways to read a cell. `setting` picks one, and `readings` name them in a `Profile` and in SQL."""

    setting: str
    options: tuple[str, str]
    readings: tuple[str, str]
    macro: str
    hint: str
    usual: Callable[[Profile, str | None], str | None]  # what cells that could be either are taken for

    def sql(self, option: str, cell: str) -> str:
        return f"{self.macro.format(self.readings[self.options.index(option)])}({cell})"

    def starting_with(self, option: str) -> tuple[str, ...]:
        return self.options if option == self.options[0] else self.options[::-1]

    def evidence(self, profile: Profile) -> Evidence:
        return profile.evidence(*self.readings)

    def shown_by(self, profile: Profile) -> str | None:
        """Returns the option that more of a column's cells need."""
        evidence = self.evidence(profile)
        if not evidence.first and not evidence.second:
            return None
        return self.options[evidence.second > evidence.first]

    def agreed_by(self, profiles: Sequence[Profile]) -> str | None:
        """Returns the option that all columns with evidence show, if there is one."""
        readable = [profile for profile in profiles if profile.cell_type in ("number", "time")]
        shown = {
            self.shown_by(profile)
            for profile in readable
            if self.evidence(profile).first != self.evidence(profile).second
        }
        return shown.pop() if len(shown) == 1 else None


DECIMAL = Choice(
    "decimal", (".", ","), ("point", "comma"), "as_{}_number", "'.' or ',', the decimal mark", _usual_decimal
)
DATE_ORDER = Choice("date_order", ("dmy", "mdy"), ("dmy", "mdy"), "as_{}_date", "dmy or mdy", _usual_date_order)
CHOICES = (DECIMAL, DATE_ORDER)


class FormatChooser:
    """Chooses the formats of a table's columns: by a setting, else as in training, else by what the cells show.

    `profiles` gives those of all the table's text columns, and `separator` is that of its file.
    """

    def __init__(
        self,
        options: ReadOptions,
        conventions: Conventions,
        separator: str | None,
        profiles: Callable[[], list[Profile]],
    ) -> None:
        self.options, self.conventions, self.separator = options, conventions, separator
        self._agreed_on: Callable[[Choice], Any] = cache(lambda choice: choice.agreed_by(profiles()))

    def of_table(self) -> Formats:
        """Returns the formats on which the table's columns agree."""
        return Formats(**{choice.setting: self._given(choice) or self._agreed_on(choice) for choice in CHOICES})

    def of_column(self, profile: Profile | None) -> Formats:
        """Returns a column's formats, as far as the table shows them."""
        if profile is None:  # a typed column, which would have a point if it were saved as CSV
            return Formats(decimal=self.options.decimal or ".", date_order=self.of_table().date_order)
        decimal, date_order = (self._given(choice) or self._shown(choice, profile) for choice in CHOICES)
        return Formats(decimal=decimal or ".", date_order=date_order)

    def _given(self, choice: Choice) -> Any:
        return getattr(self.options, choice.setting)

    def _shown(self, choice: Choice, profile: Profile) -> Any:
        """Returns what the column's own cells show, or else what the other columns or the separator suggest."""
        usual = choice.usual(profile, self.separator)
        if choice is DATE_ORDER:  # dots say more than other columns do
            return choice.shown_by(profile) or usual or self._agreed_on(choice)
        return choice.shown_by(profile) or self._agreed_on(choice) or usual

    def choose(self, choice: Choice, title: str, name: str, profile: Profile) -> str:
        """Returns the option to read a column with. Warns or raises where a cell could be read in both ways."""
        if given := self._given(choice):
            return str(given)
        evidence = choice.evidence(profile)
        trained = self.conventions.columns.get(self.conventions.key(name))
        stored = trained and (getattr(trained, choice.setting) or choice.usual(profile, self.separator))
        if choice is DATE_ORDER and evidence.first and evidence.second and not stored:
            raise PolytaskError(
                f"{title}: column {name!r} mixes day-first and month-first dates. Write them as 2024-01-31."
            )
        if evidence.doubtful is None:
            return stored or choice.shown_by(profile) or choice.options[0]
        shown, key = self._shown(choice, profile), f"data.{choice.setting}"
        chosen = stored or shown or getattr(self.conventions, choice.setting)
        doubt = f"{title}: {evidence.doubtful!r} in column {name!r} can be read in two ways."
        if chosen is None:
            raise PolytaskError(f"{doubt} Set {key} to {choice.hint}.")
        if not (evidence.first and evidence.second) and choice.shown_by(profile) not in (None, chosen):
            raise PolytaskError(
                f"{doubt} Training had {key}={chosen!r}, but this column's other cells need {shown!r}. "
                "Set the right one, or save the file in the format of the training file."
            )
        if chosen != shown:
            suggestion = f" The file suggests {key}={shown!r}: set that if it is right." if shown else ""
            warn(f"{doubt} Reading it as in training, with {key}={chosen!r}.{suggestion}")
        elif trained and not stored:
            warn(f"{doubt} Training had no such cell, so the file's others decide. Set {key}={chosen!r} to be sure.")
        return str(chosen)
