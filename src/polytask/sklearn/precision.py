"""Makes a row's prediction independent of the other rows that are predicted with it, as scikit-learn requires.

In float32, a matrix product rounds a row differently according to the batch's size and the row's place in it.
"""

import copy
from contextlib import suppress
from dataclasses import replace

import pandas as pd
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.predictor import Predictor
from polytask.trained.outputs import takes_unseen


class InFloat64(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).double()
        self.takes_unseen_tasks = takes_unseen(module)

    def forward(self, inputs: Inputs) -> Tensor:
        outputs: Tensor = self.module(
            inputs.map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)
        )
        return outputs


def predict_in_float64(predictor: Predictor, rows: pd.DataFrame) -> pd.DataFrame:
    """Runs a network in float64. Linear models compute in that already, and trees a row at a time."""
    if list(predictor.module.parameters()):
        with suppress(RuntimeError):  # a plugin's layer may insist on float32; any other error recurs below
            return replace(predictor, module=InFloat64(predictor.module)).predict(rows)
    return predictor.predict(rows)
