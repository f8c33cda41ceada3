"""One epoch over 20 million generated rows, streamed from disk, against the same rows in memory.

    python benchmarks/streaming.py

Each run is the whole command in a fresh process. Memory is its peak resident size, imports and preparing included.
Targets: under 3 GB, at least 70% of the in-memory speed, and no more than 1.25 times the memory of 2 million rows.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

SMALL, LARGE = 2_000_000, 20_000_000
NUMBERS = ", ".join(f"(hash(i, {n}) % 100000 / 1e5)::FLOAT AS x{n}" for n in range(10))
CATEGORIES = ", ".join(f"'v' || hash(i, {10 + n}) % {10 * 2**n} AS c{n}" for n in range(8))
ROWS = f"""
    SELECT *, x0 + x1 + (hash(x2, x3) % 100) / 100 > 1.8 AS clicked, x0 * x4 + (c0 = 'v1')::INT AS spend
    FROM (SELECT {NUMBERS}, {CATEGORIES} FROM range(?) AS numbers(i))
"""


def write(path: Path, rows: int) -> None:
    import duckdb

    duckdb.sql(ROWS, params=[rows]).to_parquet(str(path))


def measure(path: Path, streaming: bool) -> tuple[float, float, float, float]:
    from common import train

    words = [f"data.path={path}", f"data.streaming={streaming}", f"data.cache_dir={path.parent}"]
    start = time.perf_counter()
    metrics = train("data=table", "data.targets=[clicked,spend]", "trainer.max_epochs=1", *words).metrics
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return (
        metrics["train"]["rows_per_second"],
        gigabytes,
        time.perf_counter() - start,
        metrics["summary"]["test"]["score"],
    )


def main() -> None:
    found = {}
    print("| rows | training rows | rows/s | peak memory | whole run | test score |\n|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for rows, streaming in ((SMALL, True), (LARGE, True), (LARGE, False)):
            if not (path := Path(folder, f"{rows}.parquet")).exists():
                pool.apply(write, [path, rows])
            speed, memory, seconds, score = found[rows, streaming] = pool.apply(measure, [path, streaming])
            where = "streamed" if streaming else "in memory"
            print(f"| {rows:,} | {where} | {speed:,} | {memory:.2f} GB | {seconds:.0f} s | {score:.4f} |", flush=True)
    speed, growth = found[LARGE, True][0] / found[LARGE, False][0], found[LARGE, True][1] / found[SMALL, True][1]
    print(f"\nStreaming has {speed:.0%} of the speed in memory, and {growth:.2f} times the memory of {SMALL:,} rows.")
    sys.exit(speed < 0.7 or growth > 1.25 or found[LARGE, True][1] > 3)


if __name__ == "__main__":
    main()
