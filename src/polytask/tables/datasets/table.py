from typing import Any

from polytask.tables.catalogue import DATASETS


@DATASETS.register("table")
def table() -> dict[str, Any]:
    """The user's own table: the settings say everything."""
    return {}
