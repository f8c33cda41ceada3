"""polytask against LightGBM, CatBoost and AutoGluon on thirteen real tables of $POLYTASK_DATA/suite.

    python benchmarks/suite.py
    python benchmarks/suite.py --rows 500 --splits 8 --tables emotions myocardial yeast --contenders model=ple
    python benchmarks/suite.py --tuning --splits 1 --tables wq yeast --contenders model=ple "model=ple model.dropout=0.3"

Each trial has one core to itself, and is kept under --cache, so a benchmark that was stopped goes on where it was.
Delete a contender's folder there once its code has changed. CatBoost and AutoGluon run in the Python that
$PEERS_PYTHON names:

    python -m venv .venvs/peers
    .venvs/peers/bin/pip install "autogluon.tabular[lightgbm,catboost,xgboost,fastai]" pyarrow

The status is 1 if `auto` misses a target.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from tables import described
from trial import MOST_ROWS, Trial, measure

HERE = Path(__file__).parent
TABLES = (
    *("emotions", "wq", "steel_faults", "myocardial", "yeast", "communities_crime", "osales", "ai4i"),
    *("seoul_temperature", "bike_sharing", "gas_turbine", "bemtpl97", "scm20d"),
)
REFERENCE, NETWORK, AUTO, DISTILLED = "LightGBM", "model=ple", "model=auto", "model=auto model.distil=true"
CONTENDERS = ("CatBoost", "AutoGluon", NETWORK, AUTO, DISTILLED)
ELSEWHERE = ("CatBoost", "AutoGluon")
FIRST_SPLIT_ONLY = ("AutoGluon", DISTILLED)

Results = dict[Trial, dict[str, Any]]


def planned(contenders: Sequence[str], tables: Sequence[str], splits: int, tuning: bool, rows: int) -> list[Trial]:
    """A table that is split by time has one split."""
    by_time = [table for table in tables if "time" in described()[table]["split"]]
    return [
        Trial(contender, table, split, tuning, rows)
        for split in range(splits)
        for contender in contenders
        for table in tables
        if not split or (table not in by_time and contender not in FIRST_SPLIT_ONLY)
    ]


def take_a_core(cores: Any) -> None:
    os.sched_setaffinity(0, [cores.get()])


def result_of(cache: Path, trial: Trial) -> dict[str, Any]:
    table = trial.table + f"-{trial.rows}" * (trial.rows != MOST_ROWS)
    file = cache / trial.contender / f"{table}-{'tuning-' * trial.tuning}{trial.split}.json"
    if not file.exists():
        if trial.contender in ELSEWHERE:
            command = [os.environ["PEERS_PYTHON"], HERE / "trial.py", trial.contender, trial.table, str(trial.split)]
            text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
        else:
            text = json.dumps(measure(trial))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".part").write_text(text)
        file.with_suffix(".part").replace(file)
    return dict(json.loads(file.read_text()))


def results_of(trials: Sequence[Trial], cache: Path) -> Results:
    os.environ["OMP_NUM_THREADS"] = "1"
    context, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), context, take_a_core, (free,)) as pool:
        return dict(zip(trials, pool.map(partial(result_of, cache), trials), strict=True))


def by_table(results: Results, contender: str, figure: str = "score") -> dict[str, float]:
    """The mean over each table's splits."""
    own = {trial: result[figure] for trial, result in results.items() if trial.contender == contender}
    return {trial.table: fmean(own[other] for other in own if other.table == trial.table) for trial in own}


def gains(results: Results, contender: str) -> list[float]:
    """Over LightGBM on the same splits, for each table."""
    paired = {
        trial: {"score": result["score"] - results[trial._replace(contender=REFERENCE)]["score"]}
        for trial, result in results.items()
    }
    return list(by_table(paired, contender).values())


def show(results: Results, contenders: Sequence[str]) -> None:
    from common import header, row  # not at the top: it loads PyTorch, which the peers' trials do without

    header(
        "",
        *(
            "distilled" if each == DISTILLED else f"`{each.removeprefix('model=')}`" if "=" in each else each
            for each in contenders
        ),
    )
    scores = [by_table(results, each) for each in contenders]
    for table in scores[0]:
        best = max(each[table] for each in scores)
        row([table, *(f"**{each[table]:.3f}**" if each[table] == best else f"{each[table]:.3f}" for each in scores)])
    found = [gains(results, each) for each in contenders[1:]]
    row(["mean", *(f"{fmean(each.values()):.3f}" for each in scores)])
    row(["wins over LightGBM", "", *(f"{sum(gain > 0 for gain in each)} of {len(each)}" for each in found)])
    row(["mean gain", "", *(f"{fmean(each):+.3f}" for each in found)])
    row(["worst table", "", *(f"{min(each):+.3f}" for each in found)])
    row(["seconds a table", *(f"{fmean(by_table(results, each, 'seconds').values()):.0f}" for each in contenders)])


def reached(results: Results, first: Results) -> bool:
    auto, catboost = gains(results, AUTO), gains(results, "CatBoost")
    seconds = {each: fmean(by_table(results, each, "seconds").values()) for each in (AUTO, REFERENCE)}
    on_first = {each: fmean(gains(first, each)) for each in CONTENDERS}
    return (
        min(auto) > 0
        and fmean(auto) >= 0.03
        and all(ours >= theirs - 0.01 for ours, theirs in zip(auto, catboost, strict=True))
        and seconds[AUTO] <= 4 * seconds[REFERENCE]
        and on_first[AUTO] > on_first["AutoGluon"]
        and on_first[DISTILLED] - on_first[NETWORK] >= 0.8 * (on_first[AUTO] - on_first[NETWORK])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, help="beside LightGBM: peers, or our settings")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--tuning", action="store_true", help="split the first split's training rows again")
    parser.add_argument("--rows", type=int, default=MOST_ROWS, help="the most training rows")
    parser.add_argument("--cache", type=Path, default=HERE.parent / "outputs" / "suite")
    asked = parser.parse_args()
    contenders = list(dict.fromkeys([REFERENCE, *asked.contenders]))
    if set(contenders) & set(ELSEWHERE) and (asked.tuning or "PEERS_PYTHON" not in os.environ):
        parser.error(
            "CatBoost and AutoGluon need $PEERS_PYTHON, and take no part in --tuning. Name other --contenders."
        )

    results = results_of(planned(contenders, asked.tables, asked.splits, asked.tuning, asked.rows), asked.cache)
    first = {trial: result for trial, result in results.items() if not trial.split}
    show(results, [each for each in contenders if each not in FIRST_SPLIT_ONLY])
    if set(contenders) & set(FIRST_SPLIT_ONLY):
        print("\nOn the first split alone:")
        show(first, contenders)
    sys.exit(set(contenders) >= set(CONTENDERS) and not reached(results, first))


if __name__ == "__main__":
    main()
