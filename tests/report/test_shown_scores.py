"""Intervals and counts in metrics.json, the terminal and the report."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from support import quick_fit, shop

import polytask
from polytask.metrics.table import BY_SPLIT
from polytask.report.run import RunReport
from polytask.run.display import show_results


def printed(metrics):
    console = Console(width=80)
    with console.capture() as capture:
        show_results(console, metrics)
    return capture.get()


def page_of(run, metrics):
    shutil.copytree(run, "copy", dirs_exist_ok=True)
    shutil.copy("copy/predictions/val.parquet", "copy/predictions/cv.parquet")
    Path("copy/metrics.json").write_text(json.dumps(metrics))
    RunReport(Path("copy")).write()
    return Path("copy/report.html").read_text()


@pytest.mark.filterwarnings("ignore::polytask.DataWarning")
def test_a_run_split_by_group_shows_what_its_metrics_rest_on(cli):
    rows = shop(400).assign(patient=np.arange(400) // 10)
    model = quick_fit(rows, ["clicked", "spend"], split={"by": "group", "column": "patient"}, run_dir="run")
    counts, (low, high) = (
        model.metrics["counts"]["test"]["clicked"],
        model.metrics["intervals"]["test"]["clicked"]["auc"],
    )
    assert counts["groups"] == 6 and counts["rows"] == 60 and "groups" in counts["too_few"]
    line = next(line for line in printed(model.metrics).splitlines() if line.startswith("clicked"))
    assert line.split()[3:] == [f"{low:.4f}", "to", f"{high:.4f}", "60", f"*{counts['events']}", "*6"]
    opening = Path("run/report.html").read_text().partition('id="answer">')[2].partition("</p>")[0]
    assert "split by group: patient" in opening and f"{low:.3f} to {high:.3f}" in opening and "only 6 groups" in opening

    rows.to_csv("rows.csv", index=False)
    status, out, _ = cli("evaluate", "run", "rows.csv", "-o", "found.json")
    found = json.loads(Path("found.json").read_text())
    assert status == 0 and found["counts"]["spend"] == {"rows": 400, "groups": 40, "too_few": []}
    assert "{:.4f} to {:.4f}".format(*found["intervals"]["clicked"]["auc"]) in out and "*" not in out


def test_cross_validation_is_shown_too_and_leads_without_test_labels(shop_run):
    metrics = polytask.load(shop_run).metrics
    for part in (metrics, *(metrics[key] for key in BY_SPLIT)):
        part["cv"] = part["val"]
    text, page = printed(metrics), page_of(shop_run, metrics)
    assert "task (test rows)" in text and "task (cv rows)" in text and " cross-validation, " in text
    assert "On test rows" in page and "All metrics (cross-validation rows)" in page
    metrics["test"] = {task: {"rows": 0} for task in metrics["test"]}
    assert "task (test rows)" not in printed(metrics) and "On cross-validation rows" in page_of(shop_run, metrics)


def test_unseen_ids_and_the_spread_of_importance_are_shown(shop_run):
    metrics = polytask.load(shop_run).metrics | {"unseen_ids": {"<b>user": 0.25}}
    assert "25.0% in &lt;b&gt;user" in page_of(shop_run, metrics)
    text = printed(metrics | {"importance": {"spend": {"visits": 1.5}}, "importance_std": {"spend": {"visits": 0.25}}})
    assert "25.0% in <b>user" in text and "visits 1.500 ± 0.250" in text


def test_the_metrics_of_an_earlier_version_are_shown_without_intervals(shop_run):
    metrics = {key: each for key, each in polytask.load(shop_run).metrics.items() if key not in BY_SPLIT[1:]}
    auc = metrics["test"]["clicked"]["auc"]
    assert f"{auc:.4f}" in printed(metrics) and f"AUC {auc:.3f} on clicked," in page_of(shop_run, metrics)
