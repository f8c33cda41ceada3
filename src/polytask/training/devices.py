"""From the `trainer.` settings to a number of ranks, and Lightning's DDP on ranks that are running already."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from polytask.core.errors import PolytaskError
from polytask.core.ranks import place

CPU_RANKS = 2  # for trainer=ddp on a machine without GPUs


def on_gpus(trainer: Mapping[str, Any]) -> bool:
    return trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def stated_devices(devices: Any) -> int | None:
    """How many devices `trainer.devices` names, or None for all."""
    if devices in ("auto", -1, "-1"):
        return None
    if isinstance(devices, list | tuple) and devices:
        return len(devices)
    if isinstance(devices, int) and devices >= 1:
        return devices
    raise PolytaskError(
        f"trainer.devices={devices!r} is not valid: give a number, a list of GPUs such as [0,2], or auto."
    )


def ranks_per_node(trainer: Mapping[str, Any]) -> int:
    stated, gpus = stated_devices(trainer.get("devices", "auto")), torch.cuda.device_count() * on_gpus(trainer)
    if stated and 0 < gpus < stated:
        raise PolytaskError(f"trainer.devices asks for {stated} GPUs, and this machine has {gpus}. Lower it.")
    return stated or gpus or (CPU_RANKS if trainer.get("strategy") == "ddp" else 1)


class Started(LightningEnvironment):
    """Keeps Lightning from starting processes, and from taking over SLURM's signals."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def global_rank(self) -> int:
        return place().rank

    def world_size(self) -> int:
        return place().ranks

    def local_rank(self) -> int:
        return place().local_rank

    def node_rank(self) -> int:
        return place().node

    def teardown(self) -> None:
        """Lightning's own would remove WORLD_SIZE from the environment."""


class StartedDDP(DDPStrategy):
    def _configure_launcher(self) -> None:
        """Lightning's launcher would run `sys.argv` again, a whole sweep included."""


def placement(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments for this process's place. Buffers change alike on every rank, so none is sent."""
    here, devices = place(), trainer.get("devices")
    return {
        "devices": devices if isinstance(devices, list | tuple) else here.per_node,
        "num_nodes": here.ranks // here.per_node,
        "strategy": StartedDDP(broadcast_buffers=False) if here.ranks > 1 else "auto",
    } | ({"accelerator": "cpu"} if here.ranks > 1 and not on_gpus(trainer) else {})
