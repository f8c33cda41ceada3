"""What it costs to ship `auto`, as a blend and distilled, beside the default network. One thread.

    python benchmarks/shipping.py

The models are trained on the first split of four of the suite's tables. A row is a dict, and the 500 candidates are a
frame, whose first column is the context's. Times are medians of runs that alternate. The status is 1 if a target is missed.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
from common import header, row
from tables import fit_settings, suite_table
from trial import cut

import polytask

TABLES = ("wq", "steel_faults", "bike_sharing", "scm20d")
MODELS = {"`ple`": "ple", "`auto`": "auto", "distilled": {"name": "auto", "distil": True}}
CANDIDATES, ROUNDS = 500, 30
MOST_TIMES, MOST_EXPLAINING, MOST_EXPORTING = 3, 2, 15


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(works: list[Callable[[], object]]) -> list[float]:
    return list(map(median, zip(*([seconds(work) for work in works] for _ in range(ROUNDS)), strict=True)))


def measure(table: str, folder: Path) -> bool:
    rows, about = suite_table(table)
    train, _ = cut(rows, about, 0)
    settings, combine = fit_settings(about), dict.fromkeys(list(about["targets"])[:2], 1)
    for at, model in enumerate(MODELS.values()):
        polytask.fit(train, verbose=False, model=model, combine=combine, **settings).save(folder / str(at))
    models = [polytask.load(folder / str(at)) for at in range(len(MODELS))]
    inputs = rows[list(models[0].transform.columns)][:CANDIDATES]
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes("float"), float))
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes("datetime"), str))
    one, context = inputs[:1].to_dict("records")[0], inputs.iloc[:1, :1].to_dict("records")[0]
    a_row = side_by_side([partial(model.predict, one) for model in models])
    ranking = side_by_side([partial(model.rank, context, inputs.iloc[:, 1:]) for model in models])
    reached = True
    for at, (name, model) in enumerate(zip(MODELS, models, strict=True)):
        size = sum(file.stat().st_size for file in (folder / str(at) / "model").iterdir()) / 1e6
        explaining = seconds(partial(model.explain, inputs[:1]))
        exporting = seconds(partial(model.export, folder / f"{at}.onnx"))
        times = (f"{1000 * own[at]:.1f} ({own[at] / own[0]:.1f}x)" for own in (a_row, ranking))
        row([table * (not at), name, f"{size:.1f}", *times, f"{explaining:.1f}", f"{exporting:.1f}"])
        is_quick = all(own[at] <= MOST_TIMES * own[0] for own in (a_row, ranking))
        reached &= is_quick and explaining < MOST_EXPLAINING and exporting < MOST_EXPORTING
    return reached


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    header("", "", "MB", "a row, ms", "500 candidates, ms", "explaining a row, s", "export, s")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([measure(table, Path(scratch, table)) for table in sys.argv[1:] or TABLES]))  # noqa: C419
