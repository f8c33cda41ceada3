"""Makes the report's section on `combine`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polytask.metrics.table import SPLIT_TITLES, rank_score_formula, rank_score_rows, shown_splits
from polytask.metrics.values import shown
from polytask.report.page import Cell, Section, Table
from polytask.report.pictures import COLOURS, Line, Picture, curves


def rank_score_section(metrics: Mapping[str, Any]) -> Section:
    found, split = metrics["rank_score"], shown_splits(metrics)[0]
    rows = rank_score_rows(found[split])
    names = list(rows[0].values) if rows else []
    cells: list[list[str | Cell]] = [
        [row.name, *(Cell(shown(row.values[name]), detail=row.shown_interval(name)) for name in names)] for row in rows
    ]
    text = f"{rank_score_formula(found['powers'])}, against each task's labels on the {SPLIT_TITLES[split]} rows."
    offs = found["trade_offs"]
    if offs["by_power"]:
        text += f" The pictures change one power at a time, on the {SPLIT_TITLES[offs['split']]} rows."
    pictures = [_picture(name, found["powers"], offs) for name in offs["by_power"]]
    return Section("The ranking score", text, [Table(["task", *names], cells)], pictures)


def _picture(varied: str, powers: Mapping[str, float], offs: Mapping[str, Any]) -> Picture:
    """Draws the tasks in the score first, and as many others as there are colours for."""
    tried, by_task = offs["by_power"][varied]["powers"], offs["by_power"][varied]["tasks"]
    names = [name for name in dict.fromkeys([*powers, *by_task]) if None not in by_task[name]][: len(COLOURS)]
    now = tried.index(powers[varied])
    lines = [Line(name, tried, np.array(by_task[name]) - by_task[name][now]) for name in names]
    caption = f"The change in each task's {offs['metric']}, as the power of {varied} moves from {powers[varied]:g}."
    return curves(lines, "power", caption, breaks=[powers[varied]])
