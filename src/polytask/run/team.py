"""The processes that train one model. Rank 0 leads: it composes each job and posts it, and the others follow.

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
from polytask.core.ranks import RankInfo
from polytask.training.distributed.devices import ranks_per_node, stated_devices
from polytask.training.distributed.nodes import (
    Whereabouts,
    first_slurm_host,
    rank_among,
    rank_in_slurm_step,
    whereabouts,
)

LOOPBACK = "127.0.0.1"
JOIN = timedelta(minutes=10)  # for all ranks to start
FAILED = "failed"


class Team:
    """A board of JSON notes that all ranks read, with a fresh page for each job."""

    def __init__(
        self, store: distributed.Store, place: RankInfo, children: Sequence[subprocess.Popen[bytes]] = ()
    ) -> None:
        self.place, self.children, self._store, self._jobs = place, children, store, 0

    def turn_page(self) -> None:
        self._jobs += 1
        self.page = distributed.PrefixStore(f"polytask/{self._jobs}", self._store)

    def post(self, key: str, value: Any) -> None:
        self.page.set(key, json.dumps(value))

    def wait(self, key: str) -> Any:
        """For as long as it takes, unless a rank fails."""
        while not self.page.check([key]):
            if failure := self.failure():
                raise PolytaskError(failure)
            time.sleep(0.02)
        return json.loads(self.page.get(key))

    def fail(self, error: BaseException) -> None:
        """The first failure stands: the later ones are its echoes."""
        message = str(error) if isinstance(error, PolytaskError) else f"{first_line(error)}."
        with suppress(RuntimeError):  # the board went down with rank 0
            self.page.compare_set(FAILED, "", f"Rank {self.place.rank} stopped: {message}")

    def failure(self) -> str | None:
        if self.page.check([FAILED]):
            return self.page.get(FAILED).decode()
        for rank, child in enumerate(self.children, 1):
            if child.poll():
                return f"Rank {rank} ended with status {child.returncode}. If memory ran out, use fewer devices."
        return None

    def dismiss(self) -> None:
        self.turn_page()
        with suppress(RuntimeError):
            self.post("job", None)
            for _ in range(100):  # the board may live in this process, and must outlast its readers
                if self.page.add("left", 0) == self.place.ranks - 1:
                    break
                time.sleep(0.05)


def _serve(port: int, ranks: int) -> distributed.TCPStore:
    """A board that only this machine can reach."""
    listener = socket.create_server((LOOPBACK, port))
    port, handle = listener.getsockname()[1], listener.detach()
    return distributed.TCPStore(LOOPBACK, port, ranks, True, JOIN, wait_for_workers=False, master_listen_fd=handle)


def joined_locally(port: int, place: RankInfo) -> Team:
    return Team(distributed.TCPStore(LOOPBACK, port, place.ranks, False, JOIN), place)


@cache
def launched_team() -> Team | None:
    """The team that a launcher started, if this process is one of several."""
    env = os.environ
    try:
        if int(env.get("WORLD_SIZE", 1)) > 1 and "RANK" in env:
            return _torch_team()
        if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in env:  # not an interactive shell
            return _slurm_team()
    except (ValueError, OSError, distributed.DistError) as error:
        raise PolytaskError(
            f"The ranks cannot meet: {first_line(error)}. On every rank, set MASTER_ADDR to rank 0's host and "
            "MASTER_PORT to a free port there. To train in one process, unset RANK or start one task."
        ) from None
    return None


def _torch_team() -> Team:
    """Started by torchrun, or by anything else that sets RANK and WORLD_SIZE."""
    store, rank, ranks = next(distributed.rendezvous("env://", timeout=JOIN))
    store = distributed.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    if "LOCAL_WORLD_SIZE" in os.environ:
        return Team(store, RankInfo(rank, ranks, int(os.environ["LOCAL_WORLD_SIZE"])))
    store.set(f"whereabouts/{rank}", json.dumps(whereabouts()))
    everyone = [Whereabouts(*json.loads(store.get(f"whereabouts/{other}"))) for other in range(ranks)]
    return Team(store, rank_among(everyone, rank))


def _slurm_team() -> Team:
    here, env = rank_in_slurm_step(), os.environ
    port = int(env.get("MASTER_PORT") or 15_000 + (int(env["SLURM_JOB_ID"]) * 7 + int(env["SLURM_STEP_ID"])) % 15_000)
    if here.per_node == here.ranks:
        return joined_locally(port, here) if here.rank else Team(_serve(port, here.ranks), here)
    host = env.get("MASTER_ADDR") or first_slurm_host()
    return Team(distributed.TCPStore(host, port, here.ranks, here.rank == 0, JOIN), here)


@contextmanager
def team_for(trainer: Mapping[str, Any]) -> Iterator[Team | None]:
    """For rank 0: the team for one job, which is started here unless a launcher did so. None for one device."""
    nodes, team = trainer.get("num_nodes", 1), launched_team()
    with ExitStack() as stack:
        if team:
            _require_match(team.place, stated_devices(trainer.get("devices", "auto")), nodes)
        elif nodes > 1:
            raise PolytaskError(
                f"trainer.num_nodes={nodes} needs a process per device on each node. "
                "Start them with -m hydra/launcher=slurm, srun or torchrun."
            )
        elif (ranks := ranks_per_node(trainer)) > 1:
            team = stack.enter_context(_started(ranks))
        if not team:
            yield None
            return
        team.turn_page()
        try:
            yield team
        except BaseException as error:
            if isinstance(error, RuntimeError):  # a connection that broke is the echo of another rank's failure
                time.sleep(0.5)
                if failure := team.failure():
                    raise PolytaskError(failure) from None
            team.fail(error)
            raise


def _require_match(here: RankInfo, devices: int | None, nodes: int) -> None:
    """The right number in all is enough, since what the settings call two nodes may be containers on one host."""
    if devices and devices * nodes == here.ranks:
        return
    if devices not in (None, here.per_node) or nodes not in (1, here.ranks // here.per_node):
        raise PolytaskError(
            f"The launcher started {count(here.ranks, 'rank')}, {here.per_node} on each node, and the settings ask for "
            f"trainer.devices={devices or 'auto'} trainer.num_nodes={nodes}. "
            "Use trainer=ddp with trainer.devices=auto, which takes the ranks as they were started."
        )


@contextmanager
def _started(ranks: int) -> Iterator[Team]:
    """The ranks share this process's threads. In sessions of their own, they hear of Ctrl-C only through rank 0."""
    store, threads = _serve(0, ranks), torch.get_num_threads()
    share, children = max(threads // ranks, 1), []
    try:
        torch.set_num_threads(share)
        for rank in range(1, ranks):
            command = [sys.executable, "-P", "-m", "polytask.run.following", *map(str, (store.port, rank, ranks))]
            env = os.environ | {"OMP_NUM_THREADS": str(share), "TORCH_CPP_LOG_LEVEL": "ERROR"}
            children.append(subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True))
        yield Team(store, RankInfo(0, ranks, ranks), children)
    finally:
        torch.set_num_threads(threads)
        for child in children:  # they write nothing, so nothing is lost
            child.kill()
            child.wait()
