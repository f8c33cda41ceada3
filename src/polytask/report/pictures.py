"""Draws plots as SVG. Text stays text, so the viewer's fonts draw any script, and a name is never a formula."""

import io
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from polytask.core.text import printable

COLOURS = ("#2563a8", "#d9730d", "#1f8a5b", "#b8336a", "#6f54b5", "#8a6d1f", "#17939f", "#555b66")
FAINT = "#aab2bf"
BAR = "#7ea6d6"
ERROR_BAR = {"ecolor": "#222", "elinewidth": 0.9, "capsize": 2}
STYLE = {
    **{"svg.fonttype": "none", "svg.hashsalt": "polytask", "text.parse_math": False, "text.usetex": False},
    **{"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": FAINT},
    **{"axes.formatter.use_mathtext": False, "axes.formatter.useoffset": False},
}
NAMED_TICKS = 40  # of an axis; with more, only some are named
LETTER = 0.075  # inches


@dataclass(frozen=True)
class Picture:
    svg: str
    caption: str = ""
    legend: Sequence[tuple[str, str]] = ()  # (colour, name)


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Bars:
    """Holds a chart of at most `NAMED_TICKS` bars."""

    title: str
    names: Sequence[str]
    lengths: Sequence[float]
    errors: Sequence[float] | None = None


@contextmanager
def _drawing() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield


def _axes(width: float, height: float, left: float = 0.65, bottom: float = 0.45, right: float = 0.15) -> Axes:
    """Makes axes with fixed margins, in inches, since the fonts that will draw the names are not known here."""
    figure = Figure((left + width + right, bottom + height + 0.15))
    return figure.add_axes(tuple(np.array([left, bottom, width, height]) / np.tile(figure.get_size_inches(), 2)))


def _svg(axes: Axes) -> str:
    text, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def curves(
    lines: Sequence[Line], x: str, caption: str, breaks: Sequence[float] = (), diagonal: bool = False
) -> Picture:
    """Draws lines. If they outnumber the colours, all are faint and have no names."""
    named = len(lines) <= len(COLOURS)
    with _drawing():
        axes = _axes(3.9, 2.2)
        for at, line in enumerate(lines):
            look: dict[str, Any] = (
                {"color": COLOURS[at], "linewidth": 1.6} if named else {"color": COLOURS[0], "alpha": 0.25}
            )
            axes.plot(line.x, line.y, marker="." if named and len(line.x) <= 20 else "", **look)
        for place in breaks:
            axes.axvline(place, color=FAINT, linewidth=0.7)
        if diagonal:
            axes.axline((0, 0), slope=1, color=FAINT, linewidth=0.8, zorder=0)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel(x)
        return Picture(_svg(axes), caption, list(zip(COLOURS, (line.name for line in lines), strict=False)) * named)


def paired_curves(steps: Sequence[Line], dashed: Sequence[Line], x: str, caption: str) -> Picture:
    """Draws each pair in one colour."""
    with _drawing():
        axes = _axes(3.9, 2.2)
        for colour, first, second in zip(COLOURS, steps, dashed, strict=False):
            axes.step(first.x, first.y, where="post", color=colour, linewidth=1.2)
            axes.plot(second.x, second.y, "--", color=colour, linewidth=1.6)
        axes.set_xlabel(x)
        return Picture(_svg(axes), caption, list(zip(COLOURS, (line.name for line in steps), strict=False)))


def intervals(gains: np.ndarray, caption: str) -> Picture:
    """Draws rows of (low, gain, high), in order of gain. A few very wide ones may leave the frame."""
    low, gain, high = gains[np.argsort(gains[:, 1])].T
    colours = np.where(low > 0, COLOURS[2], np.where(high < 0, COLOURS[3], FAINT)).tolist()
    with _drawing():
        axes, places = _axes(3.9, 2.2), np.arange(1, len(gain) + 1)
        axes.vlines(places, low, high, colours, linewidth=1)
        axes.scatter(places, gain, 5, "#222", zorder=3)
        axes.axhline(0, color="#222", linewidth=0.7)
        reach = 1.2 * max(np.quantile(np.abs(gains), 0.97), 1e-9)
        axes.set(xlabel="tasks, in order of gain", ylim=(-reach, reach))
        return Picture(_svg(axes), caption, [(COLOURS[2], "helps"), (COLOURS[3], "hurts"), (FAINT, "unclear")])


def estimates(names: Sequence[str], values: np.ndarray, x: str, caption: str, titles: Sequence[str]) -> Picture:
    """Draws rows of (low, value, high, another model's value), any of which may be NaN.

    Many rows are drawn side by side, from the best down, and a few far values may leave the frame.
    """
    is_few = len(names) <= NAMED_TICKS
    low, value, high, other = (values if is_few else values[np.argsort(-values[:, 1])]).T
    places, shown = np.arange(1, len(names) + 1), np.nanquantile(values, [0, 1] if is_few else [0.02, 1])
    shown[0] = max(shown[0], min(np.nanmin(value) if is_few else 0, 0) - 0.5)
    limits = shown + np.array([-0.04, 0.04]) * (np.ptp(shown) or 0.1)
    with _drawing():
        if is_few:
            ticks = _ticks(names)[1]
            axes = _axes(6.2, 0.24 * len(names) + 0.15, left=_room(ticks), right=0.6)
            axes.hlines(places, low, high, BAR, linewidth=4)
            axes.scatter(value, places, 30, COLOURS[0], zorder=3)
            axes.scatter(other, places, 110, COLOURS[1], marker="|", zorder=4, linewidths=2)
            for place, own in enumerate(value, 1):
                axes.text(1.02, place, f"{own:.3f}", va="center", transform=axes.get_yaxis_transform())
            axes.set_yticks(places, ticks)
            axes.set(xlabel=x, xlim=limits, ylim=(len(names) + 0.7, 0.3))
        else:
            axes = _axes(8, 2.8)
            axes.vlines(places, low, high, BAR, linewidth=min(400 / len(names), 4))
            axes.scatter(places, other, 5, COLOURS[1], zorder=3)
            axes.scatter(places, value, 5, COLOURS[0], zorder=4)
            axes.set(xlabel="tasks, from the best down", ylabel=x, ylim=limits)
        axes.grid(axis="x" if is_few else "y", color="#e3e7ee")
        axes.set_axisbelow(True)
        return Picture(_svg(axes), caption, list(zip(COLOURS, titles, strict=False)))


def bar_charts(charts: Sequence[Bars], x: str) -> list[Picture]:
    """Draws each chart with its first bar at the top. All get the same room for names, so that they line up."""
    room = max((_room(_ticks(chart.names)[1]) for chart in charts), default=0)
    pictures = []
    for chart in charts:
        places, names = _ticks(chart.names)
        with _drawing():
            axes = _axes(1.8, 0.18 * len(names) + 0.05, left=room, right=0.25)
            axes.barh(places, chart.lengths, 0.7, xerr=chart.errors, color=BAR, error_kw=ERROR_BAR)
            axes.axvline(0, color="#222", linewidth=0.7)
            axes.set_yticks(places, names)
            axes.tick_params(axis="y", length=0)
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter("{x:,g}")
            axes.set(xlabel=x, ylim=(len(names) - 0.4, -0.6))
            pictures.append(Picture(_svg(axes), chart.title))
    return pictures


def heat_map(values: np.ndarray, rows: Sequence[str], columns: Sequence[str], reach: float | None = None) -> str:
    """Draws red above zero and blue below, out to `reach` or to the largest sizes."""
    (row_at, row_names) = _ticks(rows)
    (column_at, column_names) = _ticks(columns)
    width, height = (min(max(0.16 * len(names), min(0.5 * len(names), 2.4), 0.3), 6) for names in (columns, rows))
    with _drawing():
        axes = _axes(width, height, _room(row_names), max(_room(column_names), 0.9 - height), right=1)
        norm = CenteredNorm(halfrange=reach or float(np.quantile(np.abs(values), 0.99) or np.abs(values).max()) or 1)
        alike = reach and values.size > 36 and values.min() > reach / 2  # one dark square would show nothing
        image = axes.imshow(
            values, *(("Reds", None) if alike else ("RdBu_r", norm)), aspect="auto", interpolation="none"
        )
        axes.set_yticks(row_at, row_names)
        axes.set_xticks(column_at, column_names, rotation=90, rotation_mode="anchor", ha="right", va="center")
        if reach and values.size <= 36:
            for (row, column), value in np.ndenumerate(values):
                colour = "white" if abs(value) > 0.6 * reach else "black"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=8)
        tall = min(max(height, 0.8), 2) / height
        axes.figure.colorbar(image, axes.inset_axes((1 + 0.12 / width, 1 - tall, 0.12 / width, tall)))
        return _svg(axes)


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    places = range(0, len(names), -(-len(names) // NAMED_TICKS))
    plain = (printable(str(names[at])) for at in places)
    return places, [name if len(name) <= 30 else f"{name[:18]}…{name[-11:]}" for name in plain]


def _room(names: Sequence[str]) -> float:
    wide = (
        sum(1 + (unicodedata.east_asian_width(letter) in "WF") * 0.8 + letter.isupper() * 0.3 for letter in name)
        for name in names
    )
    return 0.25 + LETTER * max(wide)
