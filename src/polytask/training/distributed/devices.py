"""Finds each rank's device in the `trainer.` settings, and sets up Lightning's DDP on ranks that already run."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from polytask.core.devices import CPU, gpu_count
from polytask.core.errors import PolytaskError, count
from polytask.core.ranks import RankInfo, gathered
from polytask.core.seeds import derive

CPU_RANKS = 2  # for trainer=ddp on a machine without GPUs


def on_gpus(trainer: Mapping[str, Any]) -> bool:
    return trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def stated_devices(devices: Any) -> int | None:
    """Returns how many devices `trainer.devices` names, or None for all."""
    if devices in ("auto", -1, "-1"):
        return None
    if isinstance(devices, list | tuple) and devices and all(isinstance(gpu, int) and gpu >= 0 for gpu in devices):
        return len(devices)
    if isinstance(devices, int) and devices >= 1:
        return devices
    raise PolytaskError(
        f"trainer.devices={devices!r} is not valid: give a number, a list of GPUs such as [0,2], or auto."
    )


def ranks_per_node(trainer: Mapping[str, Any]) -> int:
    stated = stated_devices(trainer.get("devices", "auto"))
    gpus = torch.cuda.device_count() * on_gpus(trainer)
    if stated and 0 < gpus < stated:
        raise PolytaskError(f"trainer.devices asks for {stated} GPUs, and this machine has {gpus}. Lower it.")
    return stated or gpus or (CPU_RANKS if trainer.get("strategy") == "ddp" else 1)


def device_for(trainer: Mapping[str, Any], here: RankInfo) -> torch.device:
    """Returns the device of the rank at `here`. Only `auto` falls back to the CPU."""
    accelerator = trainer.get("accelerator", "auto")
    devices = trainer.get("devices")
    gpus = gpu_count()
    listed = devices if isinstance(devices, list | tuple) else None
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise PolytaskError(
            f"trainer.accelerator={accelerator} is not supported: polytask trains on CUDA GPUs and on CPUs. "
            "Use auto, gpu or cpu."
        )
    if accelerator in ("gpu", "cuda") and not gpus:
        raise PolytaskError(
            f"trainer.accelerator={accelerator} needs a CUDA GPU, and PyTorch {torch.__version__} sees none. "
            "Check the driver, CUDA_VISIBLE_DEVICES and that PyTorch is built for CUDA, or use trainer.accelerator=cpu."
        )
    usable = gpus if on_gpus(trainer) else 0
    if listed and max(listed) >= usable:
        raise PolytaskError(
            f"trainer.devices={list(listed)} names GPUs, counted from 0, and this run has {count(usable, 'GPU')}. "
            "Give a number of devices instead."
        )
    if not usable:
        return CPU
    # A launcher may show each rank only its own GPU, as `srun --gpus-per-task=1` does.
    return torch.device("cuda", listed[here.local_rank] if listed else here.local_rank % usable)


class Started(LightningEnvironment):
    """Keeps Lightning from starting processes, which would run a whole sweep again, and from SLURM's signals."""

    def __init__(self, here: RankInfo) -> None:
        super().__init__()
        self.here = here

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def global_rank(self) -> int:
        return self.here.rank

    def world_size(self) -> int:
        return self.here.ranks

    def local_rank(self) -> int:
        return self.here.local_rank

    def node_rank(self) -> int:
        return self.here.node

    def teardown(self) -> None:
        """Does nothing, where Lightning's own would remove WORLD_SIZE from the environment."""


class StartedDDP(DDPStrategy):
    """Checks, once the ranks are connected, that each has a GPU of its own."""

    def setup_distributed(self) -> None:
        super().setup_distributed()
        if self.root_device.type == "cuda":
            require_own_gpu(self.root_device, self.world_size)


def require_own_gpu(device: torch.device, world_size: int) -> None:
    """Refuses two ranks on one GPU, which NCCL cannot serve. It compares ids, since each rank may count from 0."""
    own = derive(str(torch.cuda.get_device_properties(device).uuid))
    gpus = len(gathered(torch.tensor([own])).unique())
    if gpus < world_size:
        raise PolytaskError(
            f"The {world_size} ranks have {count(gpus, 'GPU')} between them, and each needs its own. "
            "Start one rank per GPU, or use trainer.accelerator=cpu."
        )


def placement(trainer: Mapping[str, Any], here: RankInfo) -> dict[str, Any]:
    """Returns the Trainer's arguments for this rank. Buffers change alike on every rank, so none is sent.

    Lightning takes a rank's device from a list for the whole node, of which a rank knows only its own entry.
    """
    device = device_for(trainer, here)
    ddp = StartedDDP(parallel_devices=[device] * here.per_node, broadcast_buffers=False) if here.ranks > 1 else None
    return {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else here.per_node,
        "num_nodes": here.ranks // here.per_node,
        "strategy": ddp or "auto",
    }
