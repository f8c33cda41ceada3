"""Calibration and prediction intervals, for a model that is on a GPU."""

import numpy as np
from support import quick_fit, shop

import polytask


def test_a_calibrated_model_gives_the_intervals_and_probabilities_of_the_cpu(gpu):
    frame, on_gpu = shop(300)[["visits", "city", "clicked", "spend"]], {"accelerator": "auto"}
    model = quick_fit(frame, ["clicked", "spend"], 1, model="shared_bottom", calibrate=True, trainer=on_gpu)
    assert model.module.scalings["0"].slope.device.type == "cuda"
    found = model.predict(frame, coverage=0.8)
    model.save("saved")
    np.testing.assert_allclose(found, polytask.load("saved", "cpu").predict(frame, coverage=0.8), rtol=1e-4, atol=1e-2)
