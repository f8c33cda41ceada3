"""A monitor that can never have a value is named, with its cause, before anything trains."""

import warnings
from pathlib import Path

import pytest
from support import prepared, quick_fit, shop

from polytask import DataWarning, PolytaskError
from polytask.tables.monitor_checks import check_monitor

BOTH = {"targets": ["clicked", "spend"]}
BY_CITY = {"targets": ["clicked"], "task_column": "city"}


@pytest.mark.parametrize(
    ("monitor", "settings", "message"),
    [
        ("gauc", BOTH, "data.group is not set"),
        ("clicked.gauc", BOTH, "data.group is not set"),
        ("gauc", {"targets": ["tier"], "group": "city"}, "has gauc, and 'tier' is multiclass"),
        ("auc", {"targets": ["spend"]}, "'spend' is regression. Monitor one of: mse, rmse, mae, r2"),
        ("clicked.r2", BOTH, "'clicked' is binary"),
        ("pooled.auc", BOTH, "data.task_column is not set"),
        ("clicked.auc", BY_CITY, "named after its values"),
        ("weighted_score", BOTH, "needs weights.*monitor=score"),
        ("weighted_mse", {"tasks": ["spend", {"name": "clicked", "weight": "visits"}]}, "none are set for 'spend'"),
    ],
)
def test_settings_that_rule_it_out_are_an_error(monitor, settings, message):
    with pytest.raises(PolytaskError, match=message):
        check_monitor(monitor, prepared(shop(200), **settings))


@pytest.mark.parametrize("monitor", ["gauc", "Oslo.auc"])
def test_meta_learning_has_no_figure_per_task_or_group(monitor):
    with pytest.raises(PolytaskError, match="held-out tasks together"):
        check_monitor(monitor, prepared(shop(200), **BY_CITY, group="member"), meta_learning=True)


@pytest.mark.parametrize(
    ("monitor", "settings", "message"),
    [
        ("gauc", {"group": "id"}, "no value of data.group=id has two different labels"),
        ("log_loss", {"split": {"val": 0}}, "no validation rows"),
    ],
)
def test_rows_that_rule_it_out_are_a_warning(monitor, settings, message):
    data = prepared(shop(200), **BOTH, **settings)
    with pytest.warns(DataWarning, match=message):
        check_monitor(monitor, data)


@pytest.mark.parametrize("monitor", ["score", "gauc", "mean.f1", "Oslo.auc", "pooled.weighted_log_loss"])
def test_a_monitor_that_has_a_value_passes_in_silence(monitor):
    data = prepared(shop(), tasks=[{"name": "clicked", "class_weight": "balanced"}], task_column="city", group="member")
    with warnings.catch_warnings(record=True, action="always") as caught:
        check_monitor(monitor, data)
    assert not caught


def test_no_run_starts(cli):
    with pytest.raises(PolytaskError, match="data.group"):
        quick_fit(shop(200), ["clicked"], monitor="gauc", run_dir="run")
    shop(200).to_csv("shop.csv", index=False)
    words = ["data=table", "data.path=shop.csv", "data.targets=[clicked]", "monitor=gauc", "hydra.run.dir=out"]
    assert "data.group" in cli("compare", *words)[2]
    assert not Path("run/stages").exists() and not Path("out/runs").exists()
