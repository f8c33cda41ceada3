"""A frozen backbone computes where the run or the loaded model does. The GPU is a simulated one."""

import pytest
import torch
from backbones import fit_images, fit_text, photos, reviews
from simulated_gpu import SimulatedGPU, pretend_cuda

import polytask

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="simulates its own GPUs")


@pytest.fixture
def devices(monkeypatch):
    """Those on which a backbone has been given more than the one cell that tries it out."""
    found = set()

    def note(module, arguments):
        if isinstance(module, torch.nn.LayerNorm) and arguments[0].ndim == 3 and len(arguments[0]) > 1:
            found.add(str(arguments[0].device))

    pretend_cuda(monkeypatch, gpus=2)
    with SimulatedGPU(), torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield found


@pytest.mark.parametrize(
    ("role", "trainer", "folds", "expected"),
    [
        ("text", {"accelerator": "cpu"}, None, "cpu"),
        ("image", {"accelerator": "cpu"}, 2, "cpu"),
        ("image", {"accelerator": "gpu", "devices": [1]}, None, "cuda:1"),
        ("text", {"accelerator": "gpu", "devices": [1]}, None, "cuda:1"),
    ],
)
def test_a_frozen_backbone_follows_the_trainer_and_then_load(bert, vit, devices, role, trainer, folds, expected):
    fit, backbone, rows = (fit_text, bert, reviews) if role == "text" else (fit_images, vit, photos)
    fit(backbone, rows(60), model="ridge", trainer=trainer, folds=folds, run_dir="run")
    assert devices == {expected}
    for seed, device in enumerate(["cpu", "cuda:1", "cuda:0"], 1):
        devices.clear()
        polytask.load("run", device).predict(rows(30, seed))
        assert devices == {device}
