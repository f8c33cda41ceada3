"""Renders a small table for a notebook. All text is escaped."""

from collections.abc import Sequence
from html import escape

SHOWN_ROWS = 20


def html_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows[:SHOWN_ROWS])
    more = f"<p>... and {len(rows) - SHOWN_ROWS:,} more rows.</p>" if len(rows) > SHOWN_ROWS else ""
    table = f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    # Both classes keep Jupyter from reading the text between two $ as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{table}{more}</div>'
