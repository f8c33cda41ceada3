import io

import pytest
from rich.console import Console

from polytask.run.terminal_table import show_table


@pytest.mark.parametrize("columns", [2, 9])
def test_a_table_fits_80_columns_with_every_number_whole(columns):
    numbers = [f"{at}.1234 to 1,234,567" for at in range(columns)]
    console = Console(file=io.StringIO(), width=80)
    show_table(console, ["task", *map(str, range(columns))], [["a_very_long_name_" * 4, *numbers], ["short"]], 1)
    text = console.file.getvalue()
    assert max(map(len, text.splitlines())) <= 80 and all(number in text for number in numbers)
    assert text.count("short") == text.count("task") == {2: 1, 9: 3}[columns]
