"""Tells where this process stands among those that train one model, and passes values between them."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, distributed

from polytask.core.process import environment

T = TypeVar("T")


class RankInfo(NamedTuple):
    rank: int = 0  # rank 0 leads: it alone prints, logs and writes
    ranks: int = 1
    per_node: int = 1

    @property
    def node(self) -> int:
        return self.rank // self.per_node

    @property
    def local_rank(self) -> int:
        return self.rank % self.per_node


_RANK_INFO: ContextVar[RankInfo | None] = ContextVar("rank_info", default=None)


def rank_info() -> RankInfo:
    return _RANK_INFO.get() or RankInfo()


def _gloo_settings(here: RankInfo) -> dict[str, str]:
    """Makes ranks on one node listen on loopback only, unless the user has named an interface."""
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    if here.per_node < here.ranks or "GLOO_SOCKET_IFNAME" in os.environ or not loopback:
        return {}
    return {"GLOO_SOCKET_IFNAME": loopback[0]}


@contextmanager
def connected(here: RankInfo, store: distributed.Store, on_gpus: bool) -> Iterator[None]:
    """Joins the other ranks. Tensors on the host travel by gloo, so that agreeing never waits for a GPU."""
    backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
    with environment(**_gloo_settings(here)):
        distributed.init_process_group(backend, store=store, rank=here.rank, world_size=here.ranks)
    token = _RANK_INFO.set(here)
    try:
        yield
        distributed.all_reduce(torch.zeros(1))  # no rank hangs up on another
    finally:
        _RANK_INFO.reset(token)
        distributed.destroy_process_group()


def broadcast(choose: Callable[[], T], here: RankInfo | None = None) -> T:
    """Lets rank 0 choose for all. Two machines may round differently, and must still take the same turn.

    Here and below, `here` is needed among ranks that polytask did not connect, such as those of a user's Trainer.
    """
    here = here or rank_info()
    if here.ranks == 1:
        return choose()
    choice: list[Any] = [None if here.rank else choose()]
    distributed.broadcast_object_list(choice)
    return cast(T, choice[0])


def gathered(share: Tensor, here: RankInfo | None = None) -> Tensor:
    """Joins every rank's share in the order of the ranks. The shares must have one shape."""
    here = here or rank_info()
    if here.ranks == 1:
        return share
    shares = [share.new_empty(share.shape) for _ in range(here.ranks)]
    distributed.all_gather(shares, share.contiguous())
    return torch.cat(shares)


def gathered_objects(own: T, here: RankInfo) -> list[T]:
    """Returns every rank's object, in the order of the ranks."""
    everyones = [own] * here.ranks
    if here.ranks > 1:
        distributed.all_gather_object(everyones, own)
    return everyones
