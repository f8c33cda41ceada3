"""scikit-learn's own checks, and what it takes to import the estimators."""

import subprocess
import sys

import pytest
from sklearn.utils import estimator_checks
from support import ROOT

from polytask.sklearn import EXPECTED_FAILED_CHECKS, MultiTaskClassifier, MultiTaskRegressor

ESTIMATORS = {
    "linear-regressor": MultiTaskRegressor("shared_ridge"),
    "linear-classifier": MultiTaskClassifier("shared_ridge"),
    "default-regressor": MultiTaskRegressor(),
    "default-classifier": MultiTaskClassifier(),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.slow(but=["linear-regressor", "linear-classifier"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_exactly_the_listed_checks_fail(name):
    results = estimator_checks.check_estimator(ESTIMATORS[name], on_fail=None)
    failures = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    assert len(results) > 50 and failures.keys() == EXPECTED_FAILED_CHECKS.keys(), failures
    assert all("is not equivalent to fitting with removed or repeated" in str(each) for each in failures.values())


def test_feature_names_are_checked_as_scikit_learn_does():
    """`check_estimator` leaves this one out."""
    estimator_checks.check_dataframe_column_names_consistency("MultiTaskRegressor", MultiTaskRegressor("ridge"))


def test_the_manual_lists_the_failed_checks_with_their_reasons():
    page = " ".join((ROOT / "docs" / "sklearn.md").read_text().split())
    rows = [f"| `{check}` | {reason} |" for check, reason in EXPECTED_FAILED_CHECKS.items()]
    assert all(row in page for row in rows) and page.count("| `check_") == len(rows)


def test_the_linear_models_need_no_pytorch():
    code = """
import sys
import polytask.linear
x, y = [[0], [1], [2]], [[0, 1], [2, 2], [4, 3]]
print(round(polytask.linear.Ridge(lam=0).fit(x, y).score(x, y), 6), "torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "1.0 False\n"
