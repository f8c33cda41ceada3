"""Ranks that something other than torchrun started, with only the variables that it sets."""

import json
import os
import socket
import subprocess
import sys

import pytest
from torch import distributed

from polytask import PolytaskError
from polytask.core.ranks import RankInfo, connected
from polytask.run import world
from polytask.training.distributed.nodes import Whereabouts, rank_among

SLURM = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "node[1-2]", "SLURM_STEP_NUM_NODES": "2"}
SLURM |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
# Meets the other rank once for each set of variables, and notes its place.
MEETING = """
import json, os, socket, sys
from unittest.mock import patch
from polytask.run.world import launched_world

for variables in json.loads(sys.argv[1]):
    with patch.dict(os.environ, variables), patch.object(socket, "gethostname", lambda: variables.get("HOST", "a")):
        world = launched_world.__wrapped__()
    world.next_job()
    print(json.dumps(world.rank_info), flush=True)
    if world.rank_info.rank:
        world.put("done", True)
    else:
        world.get("done")
"""


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [str(each.getsockname()[1]) for each in listeners]
    for each in listeners:
        each.close()
    return ports


def launched(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return world.launched_world.__wrapped__()


@pytest.mark.slow
def test_ranks_find_out_which_of_them_share_a_node():
    def cases(rank):
        """The variables, and the ranks per node that they mean."""
        torch = {"RANK": f"{rank}", "WORLD_SIZE": "2"}
        return [
            (torch, 2),
            (torch | {"HOST": f"host{rank}"}, 1),
            (torch | {"LOCAL_RANK": f"{rank}"}, 2),
            (torch | {"LOCAL_RANK": "0"}, 1),
            (torch | {"NODE_RANK": f"{rank}"}, 1),
            (SLURM | {"SLURM_PROCID": f"{rank}", "PATH": ""}, 1),  # with MASTER_ADDR, no scontrol is needed
        ]

    meetings = [{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port} for port in free_ports(len(cases(0)))]
    processes = []
    try:
        for rank in (0, 1):
            variables = [case | meeting for (case, _), meeting in zip(cases(rank), meetings, strict=True)]
            processes.append(
                subprocess.Popen([sys.executable, "-c", MEETING, json.dumps(variables)], stdout=subprocess.PIPE)
            )
        for rank, process in enumerate(processes):
            places = list(map(json.loads, process.communicate(timeout=600)[0].splitlines()))
            assert places == [[rank, 2, per_node] for _, per_node in cases(rank)]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(
    ("nodes", "local_ranks", "per_node"),
    [
        ("aabb", None, 2),
        ("aaaa", [0, 1, 0, 1], 2),  # containers on one host
        ("aabb", [0, 0, 0, 0], 1),
        ("abab", None, None),
        ("aaab", None, None),
        ("aabb", [0, 1, 2, 3], None),
    ],
)
def test_nodes_hold_as_many_ranks_each_in_a_row(nodes, local_ranks, per_node):
    everyone = list(map(Whereabouts, nodes, local_ranks or [None] * 4))
    if per_node:
        assert rank_among(everyone, 3) == RankInfo(3, 4, per_node)
    else:
        with pytest.raises(PolytaskError, match="unevenly or out of order"):
            rank_among(everyone, 0)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": "0", "WORLD_SIZE": "2"}, "MASTER_ADDR expected, but not set.*set MASTER_ADDR"),
        (SLURM | {"PATH": ""}, "scontrol cannot name the first node.*Set MASTER_ADDR"),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "3,1"}, "Set --ntasks-per-node"),
    ],
)
def test_ranks_that_cannot_meet_say_why(monkeypatch, variables, message):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(PolytaskError, match=message):
        launched(monkeypatch, variables)


@pytest.mark.parametrize(
    ("trainer", "accepted"),
    [
        ({"devices": "auto"}, True),
        ({"devices": 2}, True),
        ({"devices": 1, "num_nodes": 2}, True),
        ({"devices": 1}, False),
        ({"devices": 2, "num_nodes": 2}, False),
    ],
)
def test_the_settings_must_ask_for_the_ranks_that_were_started(monkeypatch, trainer, accepted):
    """However few GPUs rank 0 sees: under `srun --gpus-per-task=1`, it is one."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    started = world.World(distributed.HashStore(), RankInfo(0, 2, 2))
    monkeypatch.setattr(world, "launched_world", lambda: started)
    if accepted:
        with world.world_for(trainer) as found:
            assert found is started
    else:
        with pytest.raises(PolytaskError, match="started 2 ranks.*trainer.devices=auto"), world.world_for(trainer):
            pass


@pytest.mark.parametrize(
    ("place", "chosen", "used"),
    [
        (RankInfo(0, 2, 2), None, {"lo", "lo0"}),
        (RankInfo(0, 2, 2), "eth1", {"eth1"}),
        (RankInfo(0, 2, 1), None, {None}),
    ],
)
def test_gloo_stays_on_loopback_on_one_node_unless_an_interface_is_named(monkeypatch, place, chosen, used):
    def joining(*_, **__):
        raise ConnectionError(os.environ.get("GLOO_SOCKET_IFNAME"))

    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    if chosen:
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", chosen)
    monkeypatch.setattr(distributed, "init_process_group", joining)
    with pytest.raises(ConnectionError) as seen, connected(place, distributed.HashStore(), on_gpus=False):
        pass
    assert seen.value.args[0] in used and os.environ.get("GLOO_SOCKET_IFNAME") == chosen
