"""Multi-task learning on tables, and on your own backbone and loaders.

```python
model = polytask.fit(frame_or_path, targets=["clicked", "spend"])
polytask.load(run_dir).predict(frame_or_path)
```
"""

import importlib
from typing import TYPE_CHECKING, Any

from polytask.core.errors import DataWarning, PolytaskError

if TYPE_CHECKING:
    from polytask.api import compare, fit
    from polytask.comparison.result import Comparison
    from polytask.lightning_api.module import MultiTaskModule
    from polytask.lightning_api.table import TableDataModule
    from polytask.predictor import Predictor, load
    from polytask.predictor.backbone import BackbonePredictor
    from polytask.tables.history import history

__all__ = [
    "BackbonePredictor",
    "Comparison",
    "DataWarning",
    "MultiTaskModule",
    "PolytaskError",
    "Predictor",
    "TableDataModule",
    "compare",
    "fit",
    "history",
    "load",
]

_LAZY = {
    "Predictor": "polytask.predictor",
    "load": "polytask.predictor",
    "BackbonePredictor": "polytask.predictor.backbone",
    "fit": "polytask.api",
    "history": "polytask.tables.history",
    "compare": "polytask.api",
    "Comparison": "polytask.comparison.result",
    "MultiTaskModule": "polytask.lightning_api.module",
    "TableDataModule": "polytask.lightning_api.table",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, since torch takes seconds to import and `polytask --help` should not."""
    if name == "sklearn":  # not in __all__, since it needs an extra
        return importlib.import_module("polytask.sklearn")
    if name not in _LAZY:
        raise AttributeError(f"module 'polytask' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
