"""What released versions stored must open, whole, in this one. Never make a folder under stored/ again: add one."""

from pathlib import Path

import pandas as pd
import pytest
from support import shop

import polytask

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/expected.csv")), ids=lambda path: path.parent.name)
def test_a_stored_model_predicts_as_it_did(folder):
    model = polytask.load(folder.parent)
    pd.testing.assert_frame_equal(model.predict(shop(12, 1)), pd.read_csv(folder), rtol=1e-4, check_dtype=False)
    assert model.metrics["test"].keys() >= {task.name for task in model.schema.tasks}
