"""Lays a comparison out as papers do: a row for each model, a column for each task's metric, Δm and the time per step."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

from polytask.core.errors import count, listing
from polytask.report.page import Table

SUMMARY = ("Δm ↑", "95% interval", "ms/step")
SPLIT_TITLES = {"cv": "out-of-fold rows", "val": "validation rows", "test": "test rows"}
IN_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
    | {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "Δ": r"$\Delta$"}
)


def judged_rows(result: Mapping[str, Any]) -> str:
    return SPLIT_TITLES[result["judged_on"]]


def _columns(result: Mapping[str, Any]) -> list[list[Mapping[str, Any]]]:
    """Returns each column's figures, one for each model."""
    return list(map(list, zip(*(model["figures"] for model in result["models"].values()), strict=True)))


def _title(figure: Mapping[str, Any]) -> str:
    return f"{figure['metric']} {'↓' if figure['lower_is_better'] else '↑'}"


def _cells(column: Sequence[Mapping[str, Any]]) -> list[str]:
    """Gives all of a column's figures the decimals that show four digits of the largest, or three if it is under 1."""
    largest = max((abs(figure["mean"]) for figure in column if figure["mean"]), default=1)
    digits = math.floor(math.log10(largest))
    style = f".{max(3 - digits - (digits < 0), 0)}f" if -5 < digits < 7 else ".2e"
    return [
        " ± ".join(f"{figure[key]:{style}}" for key in ("mean", "deviation") if figure[key] is not None) or "-"
        for figure in column
    ]


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.2%}" if abs(value) < 10 else f"{value:+,.0%}"


def _summary(name: str, model: Mapping[str, Any]) -> list[str]:
    seconds = model["seconds_per_step"]
    time = "-" if seconds is None else f"{1000 * seconds:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"
    if model["baseline"] == name:
        return ["", "", time]
    return [percent(model["delta_m"]), " to ".join(map(percent, model["delta_m_ci"] or ())) or "-", time]


def paper_table(result: Mapping[str, Any], most_columns: float = math.inf) -> Table:
    """Leaves out the tasks' columns if there are more than `most_columns`. A title is a task, and under it its metric."""
    columns = _columns(result) if len(_columns(result)) <= most_columns else []
    titles = [f"{' '.join(column[0]['task'].split())}\n{_title(column[0])}" for column in columns]
    cells = list(map(_cells, columns))
    rows = [
        [name, *(column[row] for column in cells), *_summary(name, model)]
        for row, (name, model) in enumerate(result["models"].items())
    ]
    return Table([judged_rows(result), *titles, *SUMMARY], rows)


def explanation(result: Mapping[str, Any]) -> str:
    """Says what the figures are, and what the interval of Δm covers."""
    models = result["models"]
    compared = [model for name, model in models.items() if model["baseline"] != name]
    baselines = list(dict.fromkeys(model["baseline"] for model in compared))
    seeds = result["seeds"]
    sentences = [f"Mean ± standard deviation over {count(seeds, 'seed')}."] if seeds > 1 else ["One seed."]
    if baselines:
        against = baselines[0] if len(baselines) == 1 else f"each model's baseline ({' or '.join(baselines)})"
        sentences.append(f"Δm is the mean relative gain over {against}.")
    if any(model["delta_m_ci"] for model in compared):
        figures = [figure for model in compared for figure in model["figures"] if figure["mean"] is not None]
        fixed = dict.fromkeys(figure["task"] for figure in figures if not figure["covers_rows"])
        if not any(figure["covers_rows"] for figure in figures):
            sentences.append(f"Its interval covers other seeds, on these same {judged_rows(result)}.")
        else:
            but = f", but only other seeds for {listing(fixed, 5)}" if fixed else ""
            sentences.append(f"Its interval covers {'other seeds and ' * (seeds > 1)}other {judged_rows(result)}{but}.")
    return " ".join(sentences)


def as_csv(result: Mapping[str, Any]) -> str:
    """Writes the figures unrounded, with Δm as a fraction."""
    rows = []
    for name, model in result["models"].items():
        row = {"model": name, "baseline": model["baseline"]}
        for figure in model["figures"]:
            row |= {f"{figure['task']}.{figure['metric']}.{key}": figure[key] for key in ("mean", "deviation")}
        low, high = model["delta_m_ci"] or (None, None)
        summary = {"delta_m": model["delta_m"], "delta_m_low": low, "delta_m_high": high}
        rows.append(row | summary | {"seconds_per_step": model["seconds_per_step"]})
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_latex(result: Mapping[str, Any]) -> str:
    """Writes a `tabular` for the package booktabs, with the best mean of each column in bold."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    table, columns = paper_table(result), _columns(result)
    rows = [[str(cell).translate(IN_LATEX) for cell in row] for row in table.rows]
    for row in rows:
        row[1:] = [cell if cell == "-" or "e" in cell else cell.replace("-", "$-$") for cell in row[1:]]
    for at, column in enumerate(columns, 1):
        means = [figure["mean"] for figure in column]
        best = (min if column[0]["lower_is_better"] else max)((mean for mean in means if mean is not None), default=0)
        for row, mean in zip(rows, means, strict=True):
            row[at] = rf"\textbf{{{row[at]}}}" if mean == best else row[at]
    titles = [["", *(column[0]["task"] for column in columns), *[""] * len(SUMMARY)]]
    titles.append(["", *(_title(column[0]) for column in columns), *SUMMARY])
    lines = [
        f"% Needs \\usepackage{{booktabs}}. {explanation(result).translate(IN_LATEX)}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        *(line([title.translate(IN_LATEX) for title in row]) for row in titles),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
