"""What a program that only predicts has to import."""

import subprocess
import sys

import pytest

PREDICTING = """
import sys
import polytask.cli.predict
from polytask.predictor import load
from polytask.tasks import KINDS
from polytask.trained.modules import MODULES

KINDS.names(), MODULES.names()
print(*sorted({"hydra", "lightning", "scipy", "sklearn", "torchmetrics"} & set(sys.modules)), end="")
"""


@pytest.mark.slow
def test_loading_a_model_imports_no_library_that_only_training_needs():
    done = subprocess.run([sys.executable, "-c", PREDICTING], capture_output=True, text=True, check=True)
    assert done.stdout == ""
