"""A model with folds as `init` and as `strategy.source`."""

import numpy as np
import pandas as pd
import pytest
from support import quick_fit, shop

import polytask
from polytask import PolytaskError

STILL = {"optimizer": {"lr": 1e-12}, "epochs": 1, "calibrate": False}
SMALL = {"name": "shared_bottom", "hidden": [16]}
BY_TIME = {"by": "time", "column": "signup"}


def out_of_fold(run):
    return pd.read_parquet(f"{run}/predictions/cv.parquet")[["_row", "_fold", "clicked", "spend"]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    model = quick_fit(shop(200), ["clicked", "spend"], model=SMALL, folds=2, calibrate=False, run_dir=folder / "run")
    model.save(folder / "saved")
    return folder


@pytest.mark.parametrize("name", ["run", "saved"])
@pytest.mark.slow
def test_each_fold_goes_on_from_the_member_that_has_not_seen_its_rows(source, name):
    model = quick_fit(shop(200), init=source / name, run_dir="next", **STILL)
    pd.testing.assert_frame_equal(out_of_fold("next"), out_of_fold(source / "run"), rtol=1e-4)
    pd.testing.assert_frame_equal(
        model.predict(shop(9, 1)), polytask.load(source / name).predict(shop(9, 1)), rtol=1e-4
    )
    assert polytask.fit(shop(200), resume="next", verbose=False).metrics == model.metrics


def test_its_folds_are_transferred_to_another_task(source):
    frame = shop(200, 3).assign(big=lambda rows: rows.spend > 400, city="Lagos")
    strategy = {"name": "transfer", "source": str(source / "run"), "mode": "features"}
    quick_fit(frame, "big", strategy=strategy, epochs=1, run_dir="next")
    for fold in "12":
        before, after = (polytask.load(f"{run}/folds/{fold}") for run in (source / "run", "next"))
        assert after.schema.feature("income") == before.schema.feature("income")
        assert [target.name for target in after.schema.targets] == ["big"]


@pytest.mark.slow
def test_under_a_time_split_no_scored_fold_starts_from_a_member_that_saw_its_future():
    first = quick_fit(shop(200), ["clicked", "spend"], model=SMALL, folds=2, split=BY_TIME, run_dir="run", **STILL)
    model = quick_fit(shop(200), init="run", split=BY_TIME, run_dir="next", **STILL)
    pd.testing.assert_frame_equal(out_of_fold("next"), out_of_fold("run"), rtol=1e-4)
    np.testing.assert_allclose(model.predict(shop(9, 1)).spend, first.predict(shop(9, 1)).spend, rtol=1e-4)
    first.save("saved")
    with pytest.raises(PolytaskError, match="only in its run folder"):
        quick_fit(shop(200), init="saved", split=BY_TIME)


@pytest.mark.parametrize(
    ("settings", "message"), [({"folds": 3}, "Remove folds=3"), ({"split": BY_TIME}, "data.split.by=random")]
)
def test_other_folds_are_refused(source, settings, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(200), init=source / "run", **settings)
