"""Finds a loaded table's columns by name, and gives SQL that reads each as a type, or says why it cannot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.encoding import CellError, CellType, Texts
from polytask.columns.fitting import Span
from polytask.core.errors import PolytaskError, count, listing, suggest, warn
from polytask.core.text import BOUND, EMPTY_ENDING, LIMIT_SIGNS, fold, marker_key, name_key, numbers_among
from polytask.tables.io.containers import is_container, spelt
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.database import literal, sql_list
from polytask.tables.io.formats import DATE_ORDER, DECIMAL, FormatChooser
from polytask.tables.io.loading import folder_of, load, paths_in
from polytask.tables.io.numbers import AS_DOUBLE, Numerals, plain_numerals, spans
from polytask.tables.io.profile import SAMPLE, Profile, profiles
from polytask.tables.io.raw import Declared, Loading, exact_names_in, named

NOUNS = {"number": "a number", "flag": "yes or no", "time": "a date"}


class Unread(NamedTuple):
    """Counts the cells of a column that a reading fails on, and has the first of them."""

    good: int
    bad: int
    infinite: bool
    row: int
    example: str


class Table:
    """Reads a column that `conventions` knows as in training, and any other as its own cells show."""

    def __init__(
        self, loading: Loading, source: Any, conventions: Conventions, prefix: str = "c", title: str = ""
    ) -> None:
        """In SQL its columns are `prefix` and their position. Tables that are to be joined differ in that."""
        self.db = loading.db
        self.options = loading.options
        self.rules = loading.rules
        self.conventions = conventions
        self.title = title or listing(paths_in(source) or ["The frame"], 3)
        self._source, self._prefix = source, prefix
        self.raw = load(replace(loading, conventions=conventions), source)
        self.names = named(self.raw.names, self.title)
        self.relation = self._without_markers(self.raw.relation)
        if prefix != "c":
            cells = ", ".join(f"c{at} AS {prefix}{at}" for at in range(len(self.names)))
            self.relation = self.db.create("VIEW", f"SELECT {cells} FROM {self.relation}")
        self.extended = self.relation  # with the columns that users' SQL computed
        self._exact_names = exact_names_in([self.names]) | set(conventions.exact_names)
        self._positions = {self._key(name): at for at, name in enumerate(self.names)}
        self._types = self.db.types_in(self.relation)
        self._profiles: dict[str, Profile] = {}
        self._readings: dict[tuple[str, CellType], str] = {}
        self._mapped: dict[tuple[str, Any], str] = {}
        self.formats = FormatChooser(self.options, conventions, self.raw.separator, self._all_profiles)
        self.rows: int = self.db.value(f"SELECT count(*) FROM {self.relation}")
        if not self.rows and not loading.every_row:
            raise PolytaskError(f"{self.title} has a header but no rows. Export the table again.")

    @cached_property
    def folder(self) -> Path:
        return folder_of(self._source)

    @property
    def own_names(self) -> list[str]:
        """Returns the names that the source has, without the fields of its objects."""
        return [name for name in self.names if name not in self.raw.fields]

    def _key(self, name: str) -> str:
        return name_key(name, self._exact_names)

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self._positions

    def position(self, name: str) -> int:
        return self._positions[self._key(name)]

    def holder(self, name: str) -> "Table":
        """Returns the table that a column comes from: itself, unless the column was joined to it."""
        return self

    def spelling(self, name: str) -> str:
        return self.names[self.position(name)]

    def loaded(self, name: str) -> tuple[str, str]:
        """Returns a column's name in `relation`, and its SQL type there."""
        holder = self.holder(name)
        cell = f"{holder._prefix}{holder.position(name)}"
        return cell, holder._types[cell]

    def cell(self, name: str) -> str:
        """Returns SQL for a column as single values: as it was loaded, but with a list or an image spelt as text."""
        return spelt(*self.loaded(name))

    def sql_type(self, name: str) -> str:
        """Returns the type of `cell`."""
        sql_type = self.loaded(name)[1]
        return "VARCHAR" if is_container(sql_type) else sql_type

    def items(self, name: str) -> str | None:
        """Returns SQL for a column of real lists as lists of text without gaps, and None for any other column."""
        cell, sql_type = self.loaded(name)
        return f"list_filter({cell}::VARCHAR[], lambda x: x IS NOT NULL)" if sql_type.endswith("]") else None

    def declared(self, name: str) -> Declared | None:
        return self.holder(name).raw.declared.get(self.holder(name).position(name))

    def order(self, name: str) -> Sequence[str]:
        """Returns an ordered Categorical's values, from the lowest."""
        return self.holder(name).raw.orders.get(self.holder(name).position(name), ())

    def original(self, name: str) -> pa.RecordBatchReader:
        """Returns a column as the source has it. It must be among `Loading.keep`."""
        return self.raw.original(self.position(name))

    def positions_in_file(self, rows: np.ndarray) -> np.ndarray:
        """Counts the empty rows too, as `predict` does."""
        empty = self.raw.empty_rows
        return rows + np.searchsorted(empty - np.arange(len(empty)), rows, side="right")

    def where(self, row: int) -> str:
        """Names a row for a message."""
        return f"data row {int(self.positions_in_file(np.array(row))) + 1:,}"

    def profile(self, name: str) -> Profile | None:
        """Returns what a column's text looks like, or None if it came with a type of its own."""
        return next(iter(self._profiles_of([name])), None)

    def texts(self, name: str) -> list[str]:
        """Returns a column's commonest texts, of which the profile of plain fractions has only one."""
        if self._fraction(name):
            return profiles(self.db, [self._to_profile(name)], self.conventions.rules)[0].texts
        return profile.texts if (profile := self.profile(name)) else []

    def _all_profiles(self) -> list[Profile]:
        return self._profiles_of(self.names)

    def _profiles_of(self, names: Sequence[str]) -> list[Profile]:
        """Returns the profiles of those that are text."""
        cells = {name: self.loaded(name)[0] for name in names if self.sql_type(name) == "VARCHAR"}
        for name, cell in cells.items():
            if cell not in self._profiles and (fraction := self._fraction(name)):
                self._profiles[cell] = Profile.of_fractions(fraction, self.conventions.rules)
        new = {cell: self._to_profile(name) for name, cell in cells.items() if cell not in self._profiles}
        self._profiles.update(zip(new, profiles(self.db, list(new.values()), self.conventions.rules), strict=True))
        return [self._profiles[cell] for cell in cells.values()]

    def _fraction(self, name: str) -> str | None:
        numerals = self._numerals.get(self.cell(name)) if self.sql_type(name) == "VARCHAR" else None
        return numerals.fraction if numerals else None

    def _to_profile(self, name: str) -> tuple[str, str]:
        """Returns SQL for a column, and for the rows to judge it by. Images and vectors are long, and few repeat."""
        cell, sql_type = self.loaded(name)
        are_long = sql_type == "BLOB" or (is_container(sql_type) and self.declared(name) == "vector")
        some = f"(SELECT {cell} FROM {self.relation} WHERE {cell} IS NOT NULL LIMIT {SAMPLE})"
        return self.cell(name), some if are_long else self.relation

    def cell_type(self, name: str) -> CellType:
        """Returns what the cells look like."""
        if profile := self.profile(name):
            return profile.cell_type
        typed: dict[str, CellType] = {"BOOLEAN": "flag", "TIMESTAMP": "time"}
        return typed.get(self.sql_type(name), "number")

    def read(self, name: str, cell_type: CellType, refusal: str | None = None) -> str:
        """Returns SQL for a column as a type. Unreadable cells become missing with a warning, or raise `refusal`."""
        if cell_type == "text":
            return f"{self.cell(name)}::VARCHAR"
        if (key := (self.cell(name), cell_type)) not in self._readings:
            reading = self._checked_reading(name, cell_type, refusal)
            if cell_type == "number" and (markers := numbers_among(self.conventions.missing_in(name))):
                reading = f"CASE WHEN list_contains({markers}::DOUBLE[], {reading}) THEN NULL ELSE {reading} END"
            self._readings[key] = reading
        return self._readings[key]

    def _checked_reading(self, name: str, cell_type: CellType, refusal: str | None) -> str:
        """Tries the first reader alone, since it mostly reads every cell and so spares DuckDB the others."""
        if cell_type == "number" and self._is_plain(name):
            return AS_DOUBLE.format(self.cell(name))
        first, *others = self._readers(name, cell_type)
        span = self.typed_spans.get(self.cell(name)) if cell_type == "number" else None
        if span and (not span.filled or math.isfinite(span.high - span.low)):
            return first
        reading, unread = first, self._unread(name, first)
        if unread and others and self.rules.reads_as_trained:
            reading = f"coalesce({', '.join([first, *others])})"
            unread = self._unread(name, reading)
        if unread:
            self._report(name, cell_type, unread, refusal)
        return reading

    def _is_plain(self, name: str) -> bool:
        """Tells whether a cast reads every cell, and nothing asks for a decimal comma."""
        trained = self.conventions.columns.get(self.conventions.key(name))
        if self.options.decimal == "," or self.sql_type(name) != "VARCHAR":
            return False
        may_be_plain = trained.decimal == "." if trained else self.rules.reads_as_trained
        return may_be_plain and self.cell(name) in self._numerals

    def _readers(self, name: str, cell_type: CellType) -> list[str]:
        """Returns SQL for each way to read a cell. The first that can read it counts, whatever other rows hold."""
        cell, profile = self.cell(name), self.profile(name)
        if cell_type == "time" and self.sql_type(name) == "TIMESTAMP":
            return [cell]
        if cell_type == "number":
            return self._number_readers(name)
        if cell_type == "flag":
            as_numbers = self.rules.reads_as_trained and self.cell_type(name) != "flag"
            numbers = self._number_readers(name) if as_numbers else [f"as_point_number({cell}::VARCHAR)"]
            return [f"as_boolean({cell}::VARCHAR)", *(f"number_as_boolean({number})" for number in numbers)]
        if profile is None or (not self.rules.reads_as_trained and profile.cell_type == "number"):
            return [f"number_as_date({self._number_readers(name)[0]})"]
        orders = DATE_ORDER.starting_with(self.formats.choose(DATE_ORDER, self.title, name, profile))
        worded = [f"as_worded_{order}_date({cell})" for order in orders if self.conventions.rules.dates_in_words]
        serials = [f"number_as_date({DECIMAL.sql(mark, cell)})" for mark in DECIMAL.options]
        return [*(DATE_ORDER.sql(order, cell) for order in orders), *worded, *serials]

    def _number_readers(self, name: str) -> list[str]:
        cell, profile = self.cell(name), self.profile(name)
        if profile is None:
            return [f"try_cast({cell} AS DOUBLE)"]
        marks = DECIMAL.starting_with(self.formats.choose(DECIMAL, self.title, name, profile))
        texts = [cell, f"ltrim({cell}, {literal(LIMIT_SIGNS)})"] if self.conventions.reads_limits(name) else [cell]
        if self.conventions.is_label(name) and self.conventions.rules.reads_bounds:
            texts.append(f"rtrim({cell}, '+')")
        return [*(DECIMAL.sql(mark, text) for text in texts for mark in marks), f"as_seconds({cell})"]

    def _unread(self, name: str, reading: str) -> Unread | None:
        text = f"{self.cell(name)}::VARCHAR"
        cells = f"(SELECT row_number() OVER () - 1 AS row, {text} AS text, {reading} AS x FROM {self.relation})"
        is_word = f"list_contains({sql_list(self.conventions.words_in(name))}::VARCHAR[], text)"
        is_bad = f"CASE WHEN x IS NULL THEN NOT is_missing(text) AND NOT {is_word} ELSE false END"
        is_infinite = "isinf(try_cast(x AS DOUBLE))"
        totals = f"count(x), count(*) FILTER ({is_bad}), count(*) FILTER ({is_infinite})"
        good, bad, infinite = self.db.row(f"SELECT {totals} FROM {cells}")
        if not bad and not infinite:
            return None
        row, example = self.db.row(f"SELECT row, text FROM {cells} WHERE {is_infinite if infinite else is_bad} LIMIT 1")
        return Unread(good, bad, bool(infinite), row, example)

    def _report(self, name: str, cell_type: CellType, unread: Unread, refusal: str | None) -> None:
        where = f"{self.title}: column {name!r} has {unread.example[:60]!r} in {self.where(unread.row)}"
        if unread.infinite:
            raise PolytaskError(f"{where}, an infinite value. Replace it with a number, or leave the cell empty.")
        where += f", which is not {NOUNS[cell_type]} ({count(unread.bad, 'such cell')})."
        profile = self.profile(name)
        are_stand_ins = cell_type == "number" and profile and profile.words
        if refusal or (unread.bad > max(unread.good, 1) and not are_stand_ins):
            raise PolytaskError(f"{where} {refusal or 'Check that this is the right column, and mend its cells.'}")
        fix = f"If the column holds categories, train with data.categorical=[{name}]."
        if self.conventions.is_label(name):
            fix = "A bound counts if it is written with its number, such as <0.5."
        warn(f"{where} Read as missing. {fix}")

    def sides(self, name: str) -> str | None:
        """Returns SQL that gives < or > for a bound such as ≤ 3 or 9+, and NULL for any other cell. None if there is no bound."""
        if self.sql_type(name) != "VARCHAR" or not self.conventions.rules.reads_bounds:
            return None
        sign = f"regexp_extract({self.cell(name)}, {literal(BOUND.pattern)}, 1)"
        sql = rf"CASE WHEN regexp_matches({self.cell(name)}, '\d\+$') THEN '>' ELSE nullif(translate({sign}, '≤≥', '<>'), '') END"
        return sql if self.db.rows(f"SELECT 1 FROM {self.relation} WHERE {sql} IS NOT NULL LIMIT 1") else None

    def first(self, name: str, condition: str) -> str:
        """Names a column's first cell in whose row some SQL holds, for a message."""
        cells = f"SELECT row_number() OVER () - 1 AS row, {self.cell(name)} AS cell, {condition} AS holds FROM {self.relation}"
        row, cell = self.db.row(f"SELECT row, cell FROM ({cells}) WHERE holds LIMIT 1")
        return f"{self.title}: column {name!r} has {cell!r} in {self.where(row)}"

    def mapped(self, name: str, convert: Callable[[Texts], pa.Array]) -> str:
        """Adds a column to `extended`, and returns its name. `convert` gives a value for each distinct cell of `name`."""
        if (key := (self.cell(name), convert)) not in self._mapped:
            cells = self.db.column(f"SELECT {self.read(name, 'text')} FROM {self.relation}").combine_chunks()
            encoded, cell = cells.dictionary_encode(null_encoding="encode"), f"{self.db.fresh_name()}_value"
            texts = Texts(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
            try:
                values = self.db.register(pa.table({cell: convert(texts).take(texts.positions)}))
            except CellError as error:
                raise PolytaskError(f"Column {name!r}, {self.where(error.row)}: {error.args[0]}.") from None
            self.extended += f" POSITIONAL JOIN {self.db.create('TABLE', f'FROM {values}')}"
            self._mapped[key] = cell
        return self._mapped[key]

    def span(self, name: str) -> Span:
        if self._is_plain(name) and not self.conventions.missing_in(name):
            return self._numerals[self.cell(name)].span
        return self.typed_spans.get(self.cell(name)) or spans(self.db, self.relation, [self.read(name, "number")])[0]

    def _without_markers(self, relation: str) -> str:
        """Empties the cells that `data.missing` names, before anything is inferred from them."""
        cells, types = [], self.db.types_in(relation)
        for at, name in enumerate(self.names):
            if (markers := self.conventions.missing_in(name)) and not types[f"c{at}"].endswith("]"):
                key = f"regexp_replace(lower(c{at}::VARCHAR), {literal(EMPTY_ENDING)}, '')"
                is_marker = f"list_contains({sql_list(map(marker_key, markers))}, {key})"
                cells.append(f"CASE WHEN {is_marker} THEN NULL ELSE c{at} END AS c{at}")
        return self.db.create("VIEW", f"SELECT * REPLACE ({', '.join(cells)}) FROM {relation}") if cells else relation

    @cached_property
    def typed_spans(self) -> dict[str, Span]:
        """Measures the columns that came as numbers."""
        others = ("VARCHAR", "TIMESTAMP", "BOOLEAN")
        cells = [cell for cell, kind in self._types.items() if kind not in others and not is_container(kind)]
        return dict(zip(cells, spans(self.db, self.relation, [f"{cell}::DOUBLE" for cell in cells]), strict=True))

    @cached_property
    def _numerals(self) -> dict[str, Numerals]:
        return plain_numerals(self.db, self.relation, [cell for cell, kind in self._types.items() if kind == "VARCHAR"])


def find_column(tables: Sequence[Table], name: str, key: str) -> str:
    """Returns how the first of `tables` to have it spells the column that the setting `key` names."""
    for table in tables:
        if name in table:
            return table.spelling(name)
    names = list(dict.fromkeys(known for table in tables for known in table.names))
    hint = suggest(name, names)
    if len(alike := [repr(known) for known in names if fold(known) == fold(name)]) > 1:
        hint = f"Write it exactly: there are {' and '.join(alike)}."
    elif tables[0].raw.separator and (len(names) == 1 or any(known.replace(".", "").isdigit() for known in names)):
        hint += " If that is not the header, set data.csv.delim, data.csv.skip or data.csv.header."
    raise PolytaskError(f"{tables[0].title} has no column {name!r} ({key}). {hint}")
