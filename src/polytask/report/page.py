"""Holds a report as data, and writes it as one HTML file that loads and runs nothing. All text is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from polytask.core.files import atomic
from polytask.report.pictures import Picture


@dataclass(frozen=True)
class Sketch:
    """Holds a picture for a cell. Its numbers are from 0 to 1, and with `names` they are bars in place of a curve."""

    x: Sequence[float]
    y: Sequence[float]
    values: Sequence[str]  # of each bar, or at the ends of the curve
    ends: Sequence[str] = ()  # of the curve's axis
    names: Sequence[str] = ()


@dataclass(frozen=True)
class Cell:
    text: str
    css_class: str = ""
    shade: float = 0.0  # from 0 to 1
    bar: tuple[float, float, float] | None = None  # an interval's low end, middle and high end, from -1 to 1
    detail: str = ""
    sketch: Sketch | None = None


@dataclass(frozen=True)
class Table:
    """Holds a table whose first column names the rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""
    shown_rows: int = 16  # with more, it scrolls


@dataclass(frozen=True)
class Section:
    """Holds a part of a page. It is left out if it has nothing but a title and a text."""

    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    items: Sequence[str | tuple[str, str]] = ()  # a sentence, or one with its command
    is_folded: bool = False  # until its title is clicked


def write_page(path: Path, title: str, answer: str, sections: Sequence[Section]) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    filled = [section for section in sections if section.tables or section.pictures or section.items]
    with atomic(path) as scratch:
        page = templates.get_template("page.html").render(title=title, answer=answer, sections=filled)
        scratch.write_text(page, "utf-8")
