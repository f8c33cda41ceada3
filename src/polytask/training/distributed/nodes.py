"""Finds which of a launcher's ranks share a node. Every node must hold as many, numbered in a row."""

import os
import socket
import subprocess
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from polytask.core.errors import PolytaskError, first_line, listing
from polytask.core.ranks import RankInfo


class Whereabouts(NamedTuple):
    node: str
    local_rank: int | None  # if the launcher says


def whereabouts() -> Whereabouts:
    """Names this rank's node, with the launcher's number for it, since containers may share a host's name."""
    env = os.environ
    number = env.get("NODE_RANK") or env.get("GROUP_RANK")
    node = socket.gethostname() + (f" (node {number})" if number else "")
    return Whereabouts(node, int(env["LOCAL_RANK"]) if "LOCAL_RANK" in env else None)


def rank_among(everyone: Sequence[Whereabouts], rank: int) -> RankInfo:
    """Places a rank among `everyone`, which is in the ranks' order. Without LOCAL_RANK, so are a node's ranks."""
    seen: Counter[str] = Counter()
    local_ranks = []
    for node, stated in everyone:
        local_ranks.append(seen[node] if stated is None else stated)
        seen[node] += 1
    ranks, per_node = len(everyone), max(local_ranks) + 1
    in_order = local_ranks == list(range(per_node)) * (ranks // per_node)
    if not in_order or any(place.node != everyone[at - local_ranks[at]].node for at, place in enumerate(everyone)):
        found = listing(f"{local} on {place.node}" for local, place in zip(local_ranks, everyone, strict=True))
        raise PolytaskError(
            f"The ranks are spread unevenly or out of order: their local ranks are {found}. "
            "Start as many on each node, and number them node by node."
        )
    return RankInfo(rank, ranks, per_node)


def rank_in_slurm_step() -> RankInfo:
    env = os.environ
    rank, ranks, nodes = (int(env[f"SLURM_{key}"]) for key in ("PROCID", "STEP_NUM_TASKS", "STEP_NUM_NODES"))
    here = RankInfo(rank, ranks, ranks // nodes)
    uneven = ranks % nodes or "," in env.get("SLURM_STEP_TASKS_PER_NODE", "")  # "2(x3)" is even, and "3,1" is not
    if uneven or here.local_rank != int(env["SLURM_LOCALID"]):
        raise PolytaskError(
            "SLURM spread the tasks unevenly over the nodes. Set --ntasks-per-node and --distribution=block."
        )
    return here


def first_slurm_host() -> str:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise PolytaskError(
            f"scontrol cannot name the first node here ({first_line(error)}). Set MASTER_ADDR to rank 0's host."
        ) from None
