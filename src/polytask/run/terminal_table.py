"""Prints a table within the terminal's width. Text is wrapped, and numbers never are."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from polytask.core.text import printable

GAP = 2
TEXT_ROOM = 14  # to which a column of text may be narrowed, before the table is cut


def show_table(
    console: Console, header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int = 99, together: int = 1
) -> None:
    """Cuts a wide table into blocks of columns, each with the rows' names. The last `together` stay in one."""
    lines = [[*map(printable, row), *[""] * (len(header) - len(row))] for row in rows]
    widths = [
        max(map(cell_len, [*title.split("\n"), *(line[at] for line in lines)])) for at, title in enumerate(header)
    ]
    widths = [width if at >= numbers_from else min(width, TEXT_ROOM) for at, width in enumerate(widths)]
    blocks, last = [[0]], max(len(header) - together, 1)
    for columns in [*([at] for at in range(1, last)), list(range(last, len(header)))]:
        if len(blocks[-1]) > 1 and sum(widths[at] + GAP for at in blocks[-1] + columns) - GAP > console.width:
            blocks.append([0])
        blocks[-1] += columns
    for block in blocks:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for at in block:
            is_number = at >= numbers_from
            table.add_column(
                Text(header[at]), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
            )
        for line in lines:
            table.add_row(*(Text(line[at]) for at in block))
        console.print()
        console.print(table)
