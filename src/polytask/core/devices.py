"""Chooses the device that a model computes on: a CUDA GPU or the CPU."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

import torch
from torch import nn

from polytask.core.errors import PolytaskError, count

M = TypeVar("M", bound=nn.Module)

CPU = torch.device("cpu")


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def device_named(name: str | torch.device) -> torch.device:
    """Resolves a name. `auto` is the first CUDA GPU or the CPU, and never Apple's MPS, which lacks some operations."""
    if str(name) == "cpu" or (name == "auto" and not gpu_count()):
        return CPU
    if not (match := re.fullmatch(r"auto|gpu|cuda(?::(\d+))?", str(name))):
        raise PolytaskError(f"The device {name!r} is not supported. Choose auto, cpu, cuda or one GPU, such as cuda:1.")
    index = int(match[1] or 0)
    if index >= gpu_count():
        raise PolytaskError(
            f"There is no device {name}: PyTorch {torch.__version__} sees {count(gpu_count(), 'CUDA GPU')}. "
            "Choose auto or cpu."
        )
    return torch.device("cuda", index)


def device_title(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def device_of(module: nn.Module) -> torch.device:
    return next(chain(module.parameters(), module.buffers())).device


def on_device(module: M, device: torch.device) -> M:
    """Returns a copy on that device, or the module itself if it is there already or a part of it is `cpu_only`."""
    if device_of(module) == device or any(getattr(part, "cpu_only", False) for part in module.modules()):
        return module
    return copy.deepcopy(module).to(device)


@contextmanager
def in_evaluation(module: nn.Module) -> Iterator[None]:
    """Puts the module into evaluation mode for a while."""
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for layer, mode in modes:  # from the top down, so that a layer that the user keeps in evaluation stays so
            if layer.training != mode:
                layer.train(mode)
