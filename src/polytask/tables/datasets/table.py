from typing import Any

from polytask.tables.catalogue import DATASETS


@DATASETS.register("table")
def table() -> dict[str, Any]:
    """Stands for the user's own table, of which the settings say everything."""
    return {}
