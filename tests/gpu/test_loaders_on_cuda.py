"""A user's own backbone and loaders."""

import pytest
import torch
from own_loaders import (
    PIXEL_TASKS,
    ROW_TASKS,
    TOKEN_TASKS,
    Words,
    convolutions,
    fitted,
    mlp,
    of_task,
    pictures,
    rows,
    sentences,
    splits,
    vector_task,
    whole,
    with_vectors,
)

import polytask
from polytask.core.devices import device_of

CASES = {  # what makes the data, the backbone and the tasks, and further settings
    "rows": (rows, mlp, lambda: ROW_TASKS, {}),
    "tokens": (sentences, Words, lambda: TOKEN_TASKS, {"model": "mmoe"}),
    "pixels": (pictures, convolutions, lambda: PIXEL_TASKS, {}),
    "own_head": (with_vectors, mlp, lambda: [*ROW_TASKS, vector_task()], {}),
    "cross_stitch": (pictures, convolutions, lambda: PIXEL_TASKS, {"model": "cross_stitch"}),
    "mtan": (pictures, convolutions, lambda: PIXEL_TASKS, {"model": "mtan"}),
    "pcgrad": (pictures, convolutions, lambda: PIXEL_TASKS, {"gradients": "pcgrad"}),
    "famo": (rows, mlp, lambda: ROW_TASKS, {"weighting": "famo"}),
    "alternating": (rows, mlp, lambda: ROW_TASKS, {"strategy": "alternating"}),
    "finetune": (rows, mlp, lambda: ROW_TASKS, {"strategy": "finetune"}),
    "ewc": (rows, mlp, lambda: ROW_TASKS, {"strategy": "ewc"}),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.slow(but=["simulated-32-true-pixels"])
def test_a_run_on_loaders_predicts_alike_once_it_is_loaded_on_the_cpu(gpu, precision, name):
    make, backbone, tasks, settings = CASES[name]
    data, trainer = splits(make), {"accelerator": "gpu", "precision": precision}
    model = fitted(data, backbone(), tasks(), trainer=trainer, run_dir="run", **settings)
    assert device_of(model.network).type == "cuda"
    assert model.metrics["test"].keys() == {task["name"] for task in tasks()}
    own = {"tasks": tasks()} if name == "own_head" else {}
    x, on_cpu = whole(data["test"])[0], polytask.load("run", "cpu", backbone=backbone(), **own)
    # cuDNN's convolutions round their factors to ten bits.
    torch.testing.assert_close(model.predict(x), on_cpu.predict(x), rtol=2e-3, atol=2e-3, check_device=False)


@pytest.mark.slow
def test_a_loader_for_each_task_trains_the_model_of_the_cpu(gpu):
    def predicted(accelerator):
        train = {"sign": of_task(rows(0), "sign"), "size": of_task(rows(3, 40), "size")}
        data = splits() | {"train": train}
        model = fitted(data, optimizer={"name": "sgd", "lr": 0.02}, trainer={"accelerator": accelerator})
        return model.predict(whole(data["test"])[0])

    torch.testing.assert_close(predicted("gpu"), predicted("cpu"), rtol=1e-4, atol=1e-4, check_device=False)
