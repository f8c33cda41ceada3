"""These scikit-learn estimators train any of polytask's models, with a task for each column of Y.

```python
model = MultiTaskClassifier(model="mmoe").fit(X, Y)  # NaN or None is a missing label
model.predict_proba(X_new)
```
"""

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
