"""A new column role: a place on the globe, written as "59.91, 10.75".

python examples/location_role.py
python train.py 'plugins=[examples.location_role]' data=table data.path=my.csv 'data.targets=[price]'
"""

import re
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import polytask
from polytask.columns import ROLES, Column, Feature, FeatureEncoder, InputLayer, LayerOptions, Role, Texts

LATITUDE_LONGITUDE = re.compile(r"(-?\d+\.\d+), ?(-?\d+\.\d+)")


class OnTheSphere(FeatureEncoder):
    """Each place as x, y and z, so that both sides of the date line are close. Any other cell is the centre."""

    def __call__(self, cells: Texts) -> np.ndarray:
        matches = [LATITUDE_LONGITUDE.fullmatch(text or "") for text in cells.values]
        degrees = np.array([match.groups() if match else ("nan", "nan") for match in matches], float).reshape(-1, 2)
        latitude, longitude = np.radians(degrees).T
        points = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
        return np.nan_to_num(np.stack(points, 1))[cells.positions]


class Waves(InputLayer):
    """Sines of learned projections, which can tell nearby places apart."""

    def __init__(self, columns: int, copies: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.frequencies = nn.Parameter(2 * torch.randn(copies * width, columns))
        self.phases = nn.Parameter(6.28 * torch.rand(copies * width, 1))

    def forward(self, x: Tensor) -> Tensor:  # [columns, rows] to [copies * width, rows]
        return torch.sin(self.frequencies @ x + self.phases)


@ROLES.register("location")
class Location(Role):
    parts: ClassVar = {"value": "places"}  # the whole column goes into the input `places`
    input = "places"  # which this role owns
    encoder = OnTheSphere
    example = ("59.91, 10.75", "-23.55, -46.63", "35.68, 139.69")

    def recognises(self, column: Column) -> bool:
        return bool(column.texts) and all(map(LATITUDE_LONGITUDE.fullmatch, column.texts))

    def fields_for(self, column: Column) -> dict[str, int]:
        return {"items": 3}

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return Waves(3 * len(features), options.copies, 4 * options.embedding)


def main() -> None:
    rng = np.random.default_rng(0)
    latitude, longitude = rng.uniform(-70, 70, 1500), rng.uniform(-180, 180, 1500)
    frame = pd.DataFrame({"place": [f"{a:.2f}, {b:.2f}" for a, b in zip(latitude, longitude, strict=True)]})
    frame["temperature"] = 30 - 0.45 * np.abs(latitude) + rng.normal(0, 2, len(frame))
    frame["pacific"] = np.abs(longitude) > 130

    polytask.fit(frame, ["temperature", "pacific"], trainer={"max_epochs": 8}).save("climate")

    model = polytask.load("climate")
    print(model.predict([{"place": "59.91, 10.75"}, {"place": "1.87, -157.43"}]))
    model.export("climate.onnx")


if __name__ == "__main__":
    main()
