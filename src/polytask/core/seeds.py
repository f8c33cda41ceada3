"""All randomness is derived from names such as (seed, stage, step), never carried along as state.

That is what lets a resumed run, or a run on several ranks, draw the same numbers as a plain one.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive(*names: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=7).digest())


def generator(*names: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive(*names))


@contextmanager
def seeded(*names: int | str) -> Iterator[None]:
    """Seeds torch's own generator for code that draws from it, such as a module's constructor."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(*names))
        yield


@contextmanager
def all_seeded(*names: int | str) -> Iterator[None]:
    """Seeds the generators that a user's code may draw from, and then gives them back as they were."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    random.seed(derive(*names))
    np.random.seed(derive(*names) % 2**32)
    try:
        with seeded(*names):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
