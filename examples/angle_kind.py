"""A new kind of task: a value on a circle, such as a wind direction or an hour of the day, where 23 is next to 0.

python examples/angle_kind.py
python train.py 'plugins=[examples.angle_kind]' data=table data.path=my.csv 'data.tasks=[{name: hour, kind: angle, period: 24}]'
"""

import math
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat
from torch import Tensor

import polytask
from polytask.tasks import KINDS, Metric, Scored, Task


def mean_cosine(rows: Scored) -> float:
    """1 for perfect predictions, and 0 for random ones."""
    return rows.mean(np.cos(2 * math.pi * (rows.predicted - rows.labels) / rows.task.period))


@KINDS.register("angle")
class Angle(Task):
    """Two outputs, trained towards the label's point on the unit circle. The prediction is their direction."""

    metrics: ClassVar = {
        "cosine": Metric(mean_cosine, bounds=(-1, 1)),
        "circular_error": Metric(lambda rows: 1 - mean_cosine(rows), lower_is_better=True, bounds=(0, 2)),
    }
    main_metric: ClassVar = "cosine"
    loss_metric: ClassVar = "circular_error"
    example: ClassVar = (10.0, 100.0, 200.0, 290.0)
    predicts_mean: ClassVar = False

    period: PositiveFloat = 360.0  # a setting in data.tasks

    @property
    def width(self) -> int:
        return 2

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        radians = labels * (2 * math.pi / self.period)
        on_circle = torch.stack([radians.cos(), radians.sin()], 1)
        return (outputs - on_circle).square().sum(1)

    def activate(self, outputs: Tensor) -> Tensor:
        x, y = outputs.float()
        angle = (torch.atan2(-y, -x) / (2 * math.pi) + 0.5) * self.period  # from 0 to the period
        certainty = (x * x + y * y).sqrt().clamp_max(1)
        return torch.stack([angle, certainty]).to(outputs.dtype)

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        return {"": predictions[:, 0], ".certainty": predictions[:, 1]}


def main() -> None:
    rng = np.random.default_rng(0)
    age = rng.uniform(18, 80, 1500)
    frame = pd.DataFrame({"age": age, "bedtime": (27 - age / 14 + rng.normal(0, 0.5, len(age))) % 24})
    frame["retired"] = age + rng.normal(0, 5, len(age)) > 65

    tasks = [{"name": "bedtime", "kind": "angle", "period": 24}, "retired"]
    polytask.fit(frame, tasks=tasks, trainer={"max_epochs": 8}).save("bedtime")

    model = polytask.load("bedtime")
    print(model.predict([{"age": 20}, {"age": 75}]))
    model.export("bedtime.onnx")


if __name__ == "__main__":
    main()
