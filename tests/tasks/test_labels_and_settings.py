"""What the further kinds take, refuse and hint at."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from further_kinds import GRADES, NAMES, TASKS, fit, table
from support import prepared, quick_fit

from polytask import DataWarning, PolytaskError


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("claims", -1, "label -1 in data row 8, and the kind count takes whole numbers from 0 up"),
        ("claims", 0.5, "label 0.5 in data row 8"),
        ("cost", -0.01, "label -0.01 in data row 8, and the kind amount takes numbers from 0 up"),
        ("share", 1.2, "label 1.2 in data row 8, and the kind proportion takes numbers from 0 to 1"),
        ("grade", "superb", "label 'superb' in data row 8, and knows only poor, fair, good"),
        ("years", np.nan, "no exposure in data row 8"),
        ("years", -1, "the exposure -1 in data row 8"),
        ("years", 0, "the count 2 and the exposure 0 in data row 8"),
    ],
)
def test_a_wrong_cell_is_refused_with_its_row(column, cell, message, trained):
    frame = table().astype({"claims": float})
    frame.loc[7, "claims"] = 2
    frame.loc[7, column] = cell
    for use in (lambda: fit(frame=frame), lambda: trained[0].evaluate(frame)):
        with pytest.raises(PolytaskError, match=message):
            use()


def test_an_exposure_is_no_input_and_an_odd_one_is_reported(trained):
    rows = table(1).iloc[[0] * 4].assign(years=[1, np.nan, 0, -3])
    with pytest.warns(DataWarning) as warned:
        predicted = trained[0].predict(rows)
    assert [str(each.message)[:14] for each in warned] == ["Empty exposure", "Negative expos"]
    assert predicted.claims.tolist() == pytest.approx([predicted.claims.iloc[0]] * 2 + [0, 0], abs=1e-6)
    assert np.ptp(predicted.cost) < 1e-3


@pytest.mark.parametrize(
    ("tasks", "settings", "message"),
    [
        ([TASKS["count"]], {"numeric": "years"}, "an exposure is never an input"),
        ([TASKS["amount"]], {"roles": {"years": "exposure"}}, "Name it only in its task"),
        ([TASKS["count"] | {"exposure": "yeras"}], {}, "Did you mean 'years'"),
        ([{"name": "grade", "kind": "ordinal"}], {}, "are words, whose order is not known"),
        ([TASKS["ordinal"] | {"order": [*GRADES, "Poor"]}], {}, "each once"),
        ([TASKS["quantile"] | {"quantiles": [10, 90]}], {}, "quantiles.0=10 is not valid"),
        ([TASKS["quantile"]], {"monitor": "coverage"}, "cannot rank checkpoints"),
        (["bought", TASKS["count"] | {"given": "bought"}], {}, "only its last may be an amount"),
        ([TASKS["amount"], {"name": "bought", "given": "cost"}], {}, "steps must be binary"),
    ],
)
def test_wrong_settings_are_refused(tasks, settings, message):
    with pytest.raises(PolytaskError, match=message):
        fit(tasks, **settings)


def ordered_by(frame, **task):
    return prepared(frame, tasks=[{"name": "y", "kind": "ordinal", **task}]).schema.targets[0].classes


def test_an_order_comes_from_the_setting_a_categorical_or_the_numbers():
    rows = table(200)
    frame = rows[["x"]].assign(y=pd.Categorical(rows.grade, [*GRADES, "unseen"], ordered=True))
    frame.to_parquet("t.parquet")
    enum = pl.DataFrame({"x": rows.x, "y": pl.Series(rows.grade.tolist(), dtype=pl.Enum([*GRADES, "unseen"]))})
    assert ordered_by(frame) == ordered_by("t.parquet") == ordered_by(enum) == (*GRADES, "unseen")
    assert ordered_by(frame, order=[each.upper() for each in GRADES[::-1]]) == tuple(GRADES[::-1])
    numbers = frame.assign(y=rows.grade.map(dict(zip(GRADES, [-1, 2, 9, 10], strict=True))))
    assert ordered_by(numbers) == ("-1", "2", "9", "10")
    assert ordered_by(frame.assign(y=rows.grade.replace("poor", "NA")), order=["NA", *GRADES[1:]])[0] == "NA"
    predicted = quick_fit(numbers, tasks=[{"name": "y", "kind": "ordinal"}], model="ridge").predict(numbers)
    assert list(predicted) == ["y", "y.-1", "y.2", "y.9", "y.10", "y.mean"] and predicted.y.dtype == "int64"
    np.testing.assert_allclose(predicted["y.mean"], predicted.iloc[:, 1:5] @ [-1, 2, 9, 10])


def test_the_median_is_always_among_the_quantiles():
    model = fit([TASKS["quantile"] | {"quantiles": [0.975, 0.07]}], epochs=1)
    assert list(model.predict(table(2))) == ["days", "days.q7", "days.q97.5"]


def test_labels_that_look_like_a_kind_keep_theirs_and_get_a_hint(cli):
    rng = np.random.default_rng(0)
    frame = table().assign(
        stars=rng.integers(1, 6, 500), few=rng.poisson(0.3, 500), colour=rng.choice(list("rgb"), 500)
    )
    targets = [*NAMES, "stars", "few", "colour"]
    data = prepared(frame, targets=targets)
    assert {target.kind for target in data.schema.targets} == {"regression", "multiclass", "binary"}
    hints = {"claims": "count", "cost": "amount", "grade": "ordinal", "share": "proportion", "spend": "amount"}
    assert data.resembled == {name: [kind] for name, kind in (hints | {"stars": "ordinal", "few": "count"}).items()}
    frame.to_csv("t.csv", index=False)
    _, printed, _ = cli("train", "data=table", "data.path=t.csv", "data.targets=[claims]", "model=ridge", "logger=csv")
    assert "looks like" in printed and "{name: claims, kind: count}" in printed
