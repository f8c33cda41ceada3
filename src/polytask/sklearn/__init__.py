"""polytask's models as scikit-learn estimators, with a task for each column of Y. They need the `sklearn` extra.

```python
model = MultiTaskClassifier(model="mmoe").fit(X, Y)  # NaN or None is a missing label
model.predict_proba(X_new)
```
"""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401  (which older versions lack)
except ImportError as error:
    raise ImportError(
        'polytask.sklearn needs scikit-learn 1.9 or later, of the sklearn extra. In a checkout: pip install ".[sklearn]"'
    ) from error

from polytask.sklearn.classifier import MultiTaskClassifier
from polytask.sklearn.regressor import MultiTaskRegressor

__all__ = ["EXPECTED_FAILED_CHECKS", "MultiTaskClassifier", "MultiTaskRegressor"]

EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight of 2 counts a row twice in the loss, but is not the same as two rows: "
        "those would change the validation split, the minibatches and the scales of the columns."
    ),
}
"""The checks of `check_estimator` that both estimators fail, with the reasons. Pass it as `expected_failed_checks`."""
