"""Works out what `hydra/launcher=slurm` asks SLURM for: a task and a GPU for each of `trainer.devices`."""

import re
import subprocess
from functools import cache
from typing import Any

from omegaconf import DictConfig, OmegaConf

from polytask.core.errors import PolytaskError, first_line
from polytask.training.distributed.devices import CPU_RANKS, stated_devices

GPU_COUNT = re.compile(r"\bgpu:(?:[^:,(]+:)?(\d+)(?=$|[,(])")  # the 4 of gpu:4 and of gpu:a100:4(S:0)


@cache
def gpus_of_a_node(partition: str | None) -> int:
    """Returns the most GPUs that a node has, in the partition named or else in the default one."""
    try:
        lines = subprocess.run(["sinfo", "-h", "-o", "%P %G"], capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise PolytaskError(
            "This machine has no SLURM commands. Submit from a login node, or use hydra/launcher=parallel."
        ) from None
    except subprocess.CalledProcessError as error:
        raise PolytaskError(f"SLURM does not answer: {first_line(OSError(error.stderr))}. Try `sinfo`.") from None
    counts = [0]
    for line in lines.splitlines():
        name, _, resources = line.partition(" ")  # the default partition's name ends in *
        is_chosen = name.rstrip("*") in partition.split(",") if partition else name.endswith("*")
        if is_chosen:
            counts.append(sum(map(int, GPU_COUNT.findall(resources.strip()))))
    return max(counts)


def require_launcher(config: DictConfig) -> None:
    if config.hydra.runtime.choices["hydra/launcher"] == "slurm":
        gpus_of_a_node(config.hydra.launcher.partition)


def gpus_per_node(devices: Any, accelerator: str, partition: str | None) -> int | None:
    present = gpus_of_a_node(partition)
    if accelerator == "cpu" or (accelerator == "auto" and not present):
        return None
    return stated_devices(devices) or present or 1


def tasks_per_node(devices: Any, accelerator: str, partition: str | None) -> int:
    return gpus_per_node(devices, accelerator, partition) or stated_devices(devices) or CPU_RANKS


OmegaConf.register_new_resolver("slurm_tasks", tasks_per_node, replace=True)
OmegaConf.register_new_resolver("slurm_gpus", gpus_per_node, replace=True)
