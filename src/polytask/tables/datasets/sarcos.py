from pathlib import Path
from typing import Any

import pyarrow as pa

from polytask.tables.catalogue import DATASETS
from polytask.tables.datasets._download import Download
from polytask.tables.datasets._matlab import numbered, read_matrices

FILE = "sarcos/sarcos_inv_test.mat"
SOURCE = Download(
    "https://gaussianprocess.org/gpml/data/sarcos_inv_test.mat",
    "161a59b5c3b4f4b404584323f181607b2acbe620eb134dc720760dc3f38f5cec",
    (FILE,),
)
ROWS = 4449


@DATASETS.register("sarcos")
def sarcos() -> dict[str, Any]:
    """Gives a robot arm's seven torques by joint positions, speeds and accelerations (Vijayakumar and Schaal 2000)."""
    table = SOURCE.read(FILE, _table)
    return {"path": table, "targets": table.column_names[21:], "drop": table.column_names[21:]}


def _table(path: Path) -> pa.Table:
    (matrix,) = read_matrices(path, "sarcos_inv_test")
    return pa.table(numbered("x", matrix[:, :21], (ROWS, 21)) | numbered("torque", matrix[:, 21:], (ROWS, 7)))
