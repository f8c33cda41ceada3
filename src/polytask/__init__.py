"""Multi-task learning on tables.

model = polytask.fit(frame_or_path, targets=["clicked", "spend"])
polytask.load(run_dir).predict(frame_or_path)
"""

import importlib
from typing import TYPE_CHECKING, Any

from polytask.core.errors import DataWarning, PolytaskError

if TYPE_CHECKING:
    from polytask.api import fit
    from polytask.predictor import Predictor, load

__all__ = ["DataWarning", "PolytaskError", "Predictor", "fit", "load"]

_LAZY = {"Predictor": "polytask.predictor", "load": "polytask.predictor", "fit": "polytask.api"}


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, which `polytask --help` should not."""
    if name not in _LAZY:
        raise AttributeError(f"module 'polytask' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
