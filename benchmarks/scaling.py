"""Reading and preparing 2 million rows against 200,000: time and memory should grow at most 12 times.

    python benchmarks/scaling.py

Each size runs in a fresh process. Time leaves out the imports, and memory is the peak above what they took.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SIZES = (200_000, 2_000_000)
TARGET = 12
REPEATS = 3
ROWS = """
    SELECT i AS id, 'u' || (hash(i, 1) % (? // 20)::INT) AS customer, 'city ' || (hash(i, 2) % 50) AS city,
        DATE '2020-01-01' + (hash(i, 3) % 1500)::INT AS signup, round(exp(random() * 9), 2) AS income,
        random() AS score, hash(i, 4) % 30 AS visits, 't' || (hash(i, 5) % 9) || '|t' || (hash(i, 6) % 9) AS tags,
        if(random() < 0.1, 'yes', 'no') AS clicked, round(random() * 100, 2) AS spend
    FROM range(?) AS numbers(i)
"""


def write(path: Path, rows: int) -> None:
    import duckdb

    duckdb.sql(ROWS, params=[rows, rows]).to_csv(str(path))


def measure(path: Path) -> tuple[float, float]:
    import pandas  # noqa: F401  (DuckDB would import it inside the timed part)

    from polytask.tables.prepare import prepare
    from polytask.tables.spec import TableSpec

    def megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)

    before, start = megabytes(), time.perf_counter()
    prepare(TableSpec(path=(str(path),), targets=("clicked", "spend")))
    return time.perf_counter() - start, megabytes() - before


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        paths = [Path(folder, f"{rows}.csv") for rows in SIZES]
        pool.starmap(write, zip(paths, SIZES, strict=True))
        rounds = [[pool.apply(measure, [path]) for path in paths] for _ in range(REPEATS)]
    small, large = ([median(each) for each in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True))
    print("| rows | seconds | memory |\n|---|---|---|")
    for rows, (seconds, memory) in zip(SIZES, (small, large), strict=True):
        print(f"| {rows:,} | {seconds:.1f} | {memory:.0f} MB |")
    ratios = [more / less for more, less in zip(large, small, strict=True)]
    print(f"| ratio | {ratios[0]:.1f} | {ratios[1]:.1f} |")
    sys.exit(max(ratios) > TARGET)


if __name__ == "__main__":
    main()
