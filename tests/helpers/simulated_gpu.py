"""A stand-in for CUDA GPUs, which shows where tensors are and nothing of CUDA's kernels, rounding or speed.

All arithmetic is the CPU's. A tensor that was moved to `cuda` only has a mark on its storage, and so have the results
of operations on it. As on a GPU, it cannot meet a tensor from another device, or become a NumPy array.
"""

from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "__deepcopy__"}  # these take any two devices
INDEXING = {"__getitem__", "__setitem__"}  # a GPU's tensor takes indices from the host


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _device(tensor):
    return getattr(_storage(tensor), "simulated", CPU)


def _tensors(values):
    if isinstance(values, list | tuple):
        return [tensor for each in values for tensor in _tensors(each)]
    return [values] if isinstance(values, torch.Tensor) else []


def _marked(result, device):
    for tensor in _tensors(result) if device != CPU else ():
        _storage(tensor).simulated = device
    return result


def _indexed(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else CPU


class SimulatedGPU(TorchFunctionMode):
    """`waits` counts, by name, the calls for which the host would wait until a GPU has done all its work."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    @contextmanager
    def never_waiting(self):
        self.waits.clear()
        yield
        assert not +self.waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and (attribute := function.__self__.__name__) in ("device", "is_cpu", "is_cuda"):
            device = torch.device("meta") if args[0].is_meta else _device(args[0])
            return {"device": device, "is_cpu": device == CPU, "is_cuda": device.type == "cuda"}[attribute]
        if name == "_parse_to" or function is torch.device or str(kwargs.get("device")) == "meta":
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._moved(args[0], *(args[1:] if name == "to" else [CPU]), **kwargs)
        if kwargs.get("device") is not None:
            device, kwargs["device"] = _indexed(kwargs["device"]), CPU
            self.waits[name] += device != CPU and name in ("tensor", "as_tensor")
            return _marked(function(*args, **kwargs), device)

        tensors = _tensors((*args, *kwargs.values()))
        gpus = {_device(each) for each in tensors} - {CPU}
        if not gpus or name in CROSSING:
            result = function(*args, **kwargs)
            return _marked(result, _device(args[0])) if name == "__deepcopy__" else result
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on a GPU cannot become a NumPy array.")
        from_host = any(_device(each) == CPU and each.ndim for each in tensors)
        if name in INDEXING and _device(args[0]) != CPU:
            self.waits[name] += from_host or any(isinstance(each, list) for each in _parts(args[1]))
        elif from_host or len(gpus) > 1:
            raise RuntimeError(f"{name} got tensors from several devices.")
        self.waits[name] += name in ("item", "tolist", "__bool__", "__float__", "__int__", "nonzero", "new_tensor")
        return _marked(function(*args, **kwargs), gpus.pop())

    def _moved(self, tensor, *args, **kwargs):
        if args and isinstance(args[0], torch.Tensor):
            args = (_device(args[0]), args[0].dtype)
        copy = kwargs.pop("copy", False)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        device = _device(tensor) if device is None else _indexed(device)
        moves = device != _device(tensor)
        self.waits["to"] += moves and not non_blocking
        return _marked(tensor.to(dtype or tensor.dtype, copy=copy or moves), device)


def _parts(index):
    return index if isinstance(index, tuple) else (index,)


def pretend_cuda(monkeypatch, gpus=1):
    """Makes `torch.cuda` answer as on a machine with GPUs, which share one random state apart from the CPU's."""
    random = torch.Generator()
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: gpus,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "get_device_name": lambda device: "Simulated GPU",
        "get_device_capability": lambda device: (7, 0),
        "get_device_properties": lambda device: SimpleNamespace(uuid=str(device)),
        "mem_get_info": lambda device: (2**34, 2**34),
        "is_current_stream_capturing": lambda: False,
        "is_bf16_supported": lambda: True,
        "manual_seed": random.manual_seed,
        "manual_seed_all": random.manual_seed,
        "get_rng_state": lambda device=0: random.get_state(),
        "set_rng_state": lambda state, device=0: random.set_state(state),
        "get_rng_state_all": lambda: [random.get_state()],
        "set_rng_state_all": lambda states: random.set_state(states[0]),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.cuda, "device", type("device", (nullcontext,), {}))
    autocast = torch.autocast.__init__
    monkeypatch.setattr(
        torch.autocast, "__init__", lambda self, device_type, *args, **kwargs: autocast(self, "cpu", *args, **kwargs)
    )
