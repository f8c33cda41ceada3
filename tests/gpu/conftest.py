"""Each case runs on a CUDA GPU. Where there is none that is skipped, and the same body runs on a simulated one."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from simulated_gpu import SimulatedGPU, pretend_cuda

from polytask.core.batch import Inputs
from polytask.tables.design import Design


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["cuda", "simulated"])
def gpu(request, monkeypatch):
    """Within `gpu.never_waiting()`, it is an error for the host to wait for the GPU."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
        yield SimpleNamespace(never_waiting=never_waiting)
    else:
        if torch.cuda.is_available():
            pytest.skip("runs on the real GPU instead")
        pretend_cuda(monkeypatch)
        with SimulatedGPU() as simulated:
            yield simulated


@pytest.fixture
def computed_on():
    """The kinds of device on which a model has been given rows. A trial on a few rows, for a shape, does not count."""
    found = set()

    def note(module, arguments):
        if isinstance(module, Design):  # on its own, it makes the NumPy matrix for prediction intervals
            return
        if arguments and isinstance(arguments[0], Inputs) and not 2 <= arguments[0].rows <= 3:
            found.add(arguments[0].group.device.type)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield found
