"""The ranks that train one model. Rank 0 composes each job and sends it to the others, which run worker.py.

So a sweep, a run folder and a logger exist once, whoever started the ranks: polytask, torchrun or SLURM.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import distributed

from polytask.core.errors import PolytaskError, count, first_line
from polytask.core.ranks import RankInfo, connected
from polytask.training.distributed.devices import ranks_per_node, stated_devices
from polytask.training.distributed.nodes import (
    Whereabouts,
    first_slurm_host,
    rank_among,
    rank_in_slurm_step,
    whereabouts,
)

LOOPBACK = "127.0.0.1"
JOIN_TIMEOUT = timedelta(minutes=10)  # for all ranks to start
FAILED = "failed"


class World:
    """All ranks, and the key-value store through which they exchange JSON. Each job has keys of its own."""

    def __init__(
        self, store: distributed.Store, rank_info: RankInfo, children: Sequence[subprocess.Popen[bytes]] = ()
    ) -> None:
        self.rank_info = rank_info
        self._children = children
        self._store = store
        self._jobs = 0

    def next_job(self) -> None:
        self._jobs += 1
        self._job_store = distributed.PrefixStore(f"polytask/{self._jobs}", self._store)

    def put(self, key: str, value: Any) -> None:
        self._job_store.set(key, json.dumps(value))

    def get(self, key: str) -> Any:
        """Waits for as long as it takes, unless a rank fails."""
        while not self._job_store.check([key]):
            if failure := self.failure():
                raise PolytaskError(failure)
            time.sleep(0.02)
        return json.loads(self._job_store.get(key))

    @contextmanager
    def process_group(self, on_gpus: bool) -> Iterator[None]:
        """Connects the ranks once all are ready, since a rank that failed would leave the others hanging."""
        self.put(f"ready/{self.rank_info.rank}", True)
        for rank in range(self.rank_info.ranks):
            self.get(f"ready/{rank}")
        with connected(self.rank_info, distributed.PrefixStore("group", self._job_store), on_gpus):
            yield

    def fail(self, error: BaseException) -> None:
        """Records the first failure. The later ones are its echoes."""
        message = str(error) if isinstance(error, PolytaskError) else f"{first_line(error)}."
        with suppress(RuntimeError):  # the store went down with rank 0
            self._job_store.compare_set(FAILED, "", f"Rank {self.rank_info.rank} stopped: {message}")

    def failure(self) -> str | None:
        if self._job_store.check([FAILED]):
            return self._job_store.get(FAILED).decode()
        for rank, child in enumerate(self._children, 1):
            if child.poll():
                return f"Rank {rank} ended with status {child.returncode}. If memory ran out, use fewer devices."
        return None

    def leave(self) -> None:
        """Tell rank 0 that this rank has seen the world closed."""
        self._job_store.add("left", 1)

    def close(self) -> None:
        """Tell the other ranks that there are no more jobs."""
        self.next_job()
        with suppress(RuntimeError):
            self.put("job", None)
            for _ in range(100):  # the store may live in this process, and must outlast its readers
                if self._job_store.add("left", 0) == self.rank_info.ranks - 1:
                    break
                time.sleep(0.05)


def _serve(port: int, ranks: int) -> distributed.TCPStore:
    """Opens a store that only this machine can reach."""
    listener = socket.create_server((LOOPBACK, port))
    port, handle = listener.getsockname()[1], listener.detach()
    return distributed.TCPStore(
        LOOPBACK, port, ranks, True, JOIN_TIMEOUT, wait_for_workers=False, master_listen_fd=handle
    )


def join_local_world(port: int, here: RankInfo) -> World:
    return World(distributed.TCPStore(LOOPBACK, port, here.ranks, False, JOIN_TIMEOUT), here)


@cache
def launched_world() -> World | None:
    """Returns the world that a launcher started, if this process is one of several."""
    env = os.environ
    try:
        if int(env.get("WORLD_SIZE", 1)) > 1 and "RANK" in env:
            return _torch_world()
        if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in env:  # not an interactive shell
            return _slurm_world()
    except (ValueError, OSError, distributed.DistError) as error:
        raise PolytaskError(
            f"The ranks cannot meet: {first_line(error)}. On every rank, set MASTER_ADDR to rank 0's host and "
            "MASTER_PORT to a free port there. To train in one process, unset RANK or start one task."
        ) from None
    return None


def _torch_world() -> World:
    """Joins the ranks that torchrun has started, or anything else that sets RANK and WORLD_SIZE."""
    store, rank, ranks = next(distributed.rendezvous("env://", timeout=JOIN_TIMEOUT))
    store = distributed.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    if "LOCAL_WORLD_SIZE" in os.environ:
        return World(store, RankInfo(rank, ranks, int(os.environ["LOCAL_WORLD_SIZE"])))
    store.set(f"whereabouts/{rank}", json.dumps(whereabouts()))
    everyone = [Whereabouts(*json.loads(store.get(f"whereabouts/{other}"))) for other in range(ranks)]
    return World(store, rank_among(everyone, rank))


def _port_of_slurm_step() -> int:
    """Picks a port that is the same on every rank of a step, and most likely another for any other step."""
    job = int(os.environ["SLURM_JOB_ID"])
    step = int(os.environ["SLURM_STEP_ID"])
    return 15_000 + (job * 7 + step) % 15_000


def _slurm_world() -> World:
    here, env = rank_in_slurm_step(), os.environ
    port = int(env.get("MASTER_PORT") or _port_of_slurm_step())
    if here.per_node == here.ranks:
        return join_local_world(port, here) if here.rank else World(_serve(port, here.ranks), here)
    host = env.get("MASTER_ADDR") or first_slurm_host()
    return World(distributed.TCPStore(host, port, here.ranks, here.rank == 0, JOIN_TIMEOUT), here)


@contextmanager
def world_for(trainer: Mapping[str, Any]) -> Iterator[World | None]:
    """Gives rank 0 the world for one job, and starts it unless a launcher did. One device has no world."""
    nodes, world = trainer.get("num_nodes", 1), launched_world()
    with ExitStack() as stack:
        if world:
            _require_match(world.rank_info, stated_devices(trainer.get("devices", "auto")), nodes)
        elif nodes > 1:
            raise PolytaskError(
                f"trainer.num_nodes={nodes} needs a process per device on each node. "
                "Start them with -m hydra/launcher=slurm, srun or torchrun."
            )
        elif (ranks := ranks_per_node(trainer)) > 1:
            world = stack.enter_context(_spawned_world(ranks))
        if not world:
            yield None
            return
        world.next_job()
        try:
            yield world
        except BaseException as error:
            if isinstance(error, RuntimeError):  # a connection that broke is the echo of another rank's failure
                time.sleep(0.5)
                if failure := world.failure():
                    raise PolytaskError(failure) from None
            world.fail(error)
            raise


def _require_match(here: RankInfo, devices: int | None, nodes: int) -> None:
    """Refuses another number of ranks in all. What the settings call two nodes may be containers on one host."""
    if devices and devices * nodes == here.ranks:
        return
    if devices not in (None, here.per_node) or nodes not in (1, here.ranks // here.per_node):
        raise PolytaskError(
            f"The launcher started {count(here.ranks, 'rank')}, {here.per_node} on each node, and the settings ask for "
            f"trainer.devices={devices or 'auto'} trainer.num_nodes={nodes}. "
            "Use trainer=ddp with trainer.devices=auto, which takes the ranks as they were started."
        )


@contextmanager
def _spawned_world(ranks: int) -> Iterator[World]:
    """Starts ranks that share this process's threads. They hear of Ctrl-C only through rank 0."""
    store, threads = _serve(0, ranks), torch.get_num_threads()
    share, children = max(threads // ranks, 1), []
    try:
        torch.set_num_threads(share)
        for rank in range(1, ranks):
            command = [sys.executable, "-P", "-m", "polytask.run.worker", *map(str, (store.port, rank, ranks))]
            env = os.environ | {"OMP_NUM_THREADS": str(share), "TORCH_CPP_LOG_LEVEL": "ERROR"}
            children.append(subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True))
        yield World(store, RankInfo(0, ranks, ranks), children)
    finally:
        torch.set_num_threads(threads)
        for child in children:  # they write nothing, so nothing is lost
            child.kill()
            child.wait()
