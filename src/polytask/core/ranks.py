"""Where this process stands among those that train one model, and the little that they must tell each other."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast
from unittest.mock import patch

import torch
from torch import Tensor, distributed

T = TypeVar("T")


class Place(NamedTuple):
    rank: int = 0  # rank 0 leads: it alone prints, logs and writes
    ranks: int = 1
    per_node: int = 1

    @property
    def node(self) -> int:
        return self.rank // self.per_node

    @property
    def local_rank(self) -> int:
        return self.rank % self.per_node


_PLACE: ContextVar[Place | None] = ContextVar("place", default=None)


def place() -> Place:
    return _PLACE.get() or Place()


def _gloo_settings(here: Place) -> dict[str, str]:
    """Ranks on one node listen on loopback only, unless the user has named an interface."""
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    if here.per_node < here.ranks or "GLOO_SOCKET_IFNAME" in os.environ or not loopback:
        return {}
    return {"GLOO_SOCKET_IFNAME": loopback[0]}


@contextmanager
def connected(here: Place, store: distributed.Store, on_gpus: bool) -> Iterator[None]:
    """Tensors on the host always travel by gloo, so that agreeing on something never waits for a GPU."""
    backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
    with patch.dict(os.environ, _gloo_settings(here)):
        distributed.init_process_group(backend, store=store, rank=here.rank, world_size=here.ranks)
    token = _PLACE.set(here)
    try:
        yield
        distributed.all_reduce(torch.zeros(1))  # no rank hangs up on another
    finally:
        _PLACE.reset(token)
        distributed.destroy_process_group()


def agreed(choose: Callable[[], T]) -> T:
    """Rank 0 chooses for all. Two machines may round differently, and must still take the same turn."""
    if place().ranks == 1:
        return choose()
    choice: list[Any] = [None if place().rank else choose()]
    distributed.broadcast_object_list(choice, device=torch.device("cpu"))
    return cast(T, choice[0])


def gathered(share: Tensor, axis: int = 0) -> Tensor:
    """Every rank's share, all of one shape, in the order of the ranks."""
    if place().ranks == 1:
        return share
    shares = [share.new_empty(share.shape) for _ in range(place().ranks)]
    distributed.all_gather(shares, share.contiguous())
    return torch.cat(shares, axis)
