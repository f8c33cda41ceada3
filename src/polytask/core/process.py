"""PyTorch's and NumPy's global settings belong to the caller: we neither depend on them nor leave them changed."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import backends
from torch.utils.serialization import config as serialization

DETERMINISM = {False: 0, "warn": 1, True: 2}  # as PyTorch numbers them

# A setting for float32 that is "none" shows its parent's value, so parents come first.
FLAGS: list[tuple[Any, str, Any]] = [
    (backends, "fp32_precision", "none"),
    (backends.cudnn, "fp32_precision", "none"),
    (backends.cudnn.conv, "fp32_precision", "tf32"),  # type: ignore[attr-defined]
    (backends.cudnn.rnn, "fp32_precision", "tf32"),
    (backends.cuda.matmul, "fp32_precision", "none"),
    (backends.mkldnn.matmul, "fp32_precision", "none"),  # type: ignore[attr-defined]
    (backends.mkldnn.conv, "fp32_precision", "none"),  # type: ignore[attr-defined]
    (backends.mkldnn, "enabled", True),
    (backends.cudnn, "enabled", True),
    (backends.cudnn, "deterministic", False),
    (serialization.save, "compute_crc32", True),
]


@contextmanager
def torch_defaults(deterministic: bool | Literal["warn"] = False, benchmark: bool = False) -> Iterator[None]:
    """Gives the block the settings of a new process. The number of threads stays the caller's.

    As a decorator it guards a public function. The arguments are the `trainer.` keys of those names.
    """
    with ExitStack() as stack:

        def switch(get: Callable[[], Any], put: Callable[[Any], Any], value: Any) -> None:
            """Leaves a value that is right already alone, so that threads which predict side by side undo nothing."""
            if (before := get()) != value:
                stack.callback(put, before)
                put(value)

        def switch_flag(owner: Any, name: str, value: Any) -> None:
            switch(partial(getattr, owner, name), partial(setattr, owner, name), value)

        with suppress(RuntimeError):  # this older flag cannot be read once the newer ones are in use
            switch_flag(backends.cudnn, "allow_tf32", True)
        for flag in FLAGS:
            switch_flag(*flag)
        switch_flag(backends.cudnn, "benchmark", benchmark)
        if torch.get_float32_matmul_precision() != "highest":  # putting this older setting back also sets a newer one
            stack.callback(setattr, backends.mkldnn.matmul, "fp32_precision", "none")  # type: ignore[attr-defined]
            switch(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest")
        switch(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, DETERMINISM[deterministic])
        switch(torch.get_default_dtype, torch.set_default_dtype, torch.float32)
        switch(torch.is_anomaly_enabled, _detect_anomaly, False)
        if torch.get_default_device().type != "cpu":  # only then, since it slows every call into PyTorch
            stack.enter_context(torch.device("cpu"))
        for device in ("cpu", "cuda"):  # a caller's autocast would keep its cache of cast weights over our steps
            stack.enter_context(torch.autocast(device, enabled=False, cache_enabled=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        yield


def _detect_anomaly(enabled: bool) -> None:
    torch.set_anomaly_enabled(enabled, torch.is_anomaly_check_nan_enabled())


def usable_threads() -> int:
    """Returns PyTorch's number of threads, which follows the host's cores, or a container's CPU quota if lower."""
    import joblib  # which would slow the start of `predict`

    granted = int(joblib.cpu_count())
    return min(torch.get_num_threads(), granted) if granted < (os.cpu_count() or 1) else torch.get_num_threads()


@contextmanager
def within_cpu_quota() -> Iterator[None]:
    """Limits PyTorch to as many threads as can run at once. The trees and the workers of `auto` follow that limit."""
    with ExitStack() as stack:
        if (usable := usable_threads()) < torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(usable)
        yield


@contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Lets these loggers show only errors during the block."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, loggers):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


@contextmanager
def environment(**changes: str | None) -> Iterator[None]:
    """Sets these environment variables for the block, or unsets them where None. Afterwards all are restored."""
    before = dict(os.environ)
    try:
        _set_variables(changes)
        yield
    finally:
        _set_variables(dict.fromkeys(os.environ) | before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        elif os.environ.get(name) != value:
            os.environ[name] = value
