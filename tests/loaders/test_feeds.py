"""Which batches of a user's loaders each step and each rank gets."""

import random
from collections import Counter
from itertools import product, repeat

import numpy as np
import pytest
import torch
from lightning import LightningDataModule
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler, IterableDataset

from polytask import PolytaskError
from polytask.core.ranks import RankInfo
from polytask.loaders.data import by_split, feeds_of
from polytask.loaders.feeds import FeedSampler, HeldOutLoader
from polytask.rows.schedules import Alternation


class Noisy(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return index + (random.random() + np.random.rand() + torch.rand(())) / 3, index


class Stream(IterableDataset):
    def __iter__(self):
        return ((index, index) for index in torch.randperm(10).tolist())


def numbered(count):
    return DataLoader([(index, index) for index in range(count)], 2, shuffle=True)


def feeds(**loaders):
    return feeds_of(loaders, "train", list(loaders))


def test_a_step_has_a_batch_of_each_loader_and_a_short_one_starts_again_reshuffled():
    sampler = FeedSampler(feeds(long=numbered(24), short=numbered(8)), None, 0)
    steps = [sampler(0, index) for index in range(sampler.steps)]
    long, short = (torch.cat([part.x for part in parts]) for parts in zip(*steps, strict=True))
    assert sorted(long.tolist()) == list(range(24))
    assert (short.view(3, 8).sort().values == torch.arange(8)).all() and len(short.view(3, 8).unique(dim=0)) == 3


@pytest.mark.parametrize(
    "loader", [numbered(10), DataLoader(Stream(), 2), [(torch.tensor([at]),) * 2 for at in range(10)]]
)
def test_in_validation_each_row_goes_to_one_rank_once(loader):
    shares = [list(HeldOutLoader(feeds(a=loader, b=numbered(3)), RankInfo(rank, 3))) for rank in range(3)]
    rows = Counter(
        (*part.only, row) for share in shares for parts in share for part in parts for row in part.x.tolist()
    )
    assert rows == Counter([("a", row) for row in range(10)] + [("b", row) for row in range(3)])
    assert len(set(map(len, shares))) == 1


def test_order_and_augmentation_follow_from_the_seed_and_leave_the_callers_generators_alone():
    def step(seed, epoch, indices):
        sampler = FeedSampler(feeds(a=DataLoader(Noisy(), 2, shuffle=True)), None, seed)
        return [sampler(epoch, index)[0].x.tolist() for index in indices][-1]

    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert step(0, 1, range(4)) == step(0, 1, [3]) not in (step(1, 1, [3]), step(0, 2, [3]))
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


@pytest.mark.parametrize(("power", "share"), [(0.0, 0.5), (1.0, 0.8), (None, 0.5)])
def test_alternating_steps_have_one_task_as_often_as_its_sampling_says(power, share):
    sampler = FeedSampler(feeds(a=numbered(800), b=numbered(200)), Alternation(power), 0)
    tasks = [[name for part in sampler(0, index) for name in part.only] for index in range(sampler.steps)]
    assert len(tasks) == 500 and tasks.count(["a"]) + tasks.count(["b"]) == 500
    assert tasks.count(["a"]) / 500 == pytest.approx(share, abs=0.06)


def test_a_batch_sampler_is_told_each_pass_and_may_not_be_distributed():
    class Told(BatchSampler):
        def set_epoch(self, epoch):
            passes.append(epoch)

    passes, items = [], [(index, index) for index in range(4)]
    sampler = FeedSampler(
        feeds(long=numbered(8), short=DataLoader(items, batch_sampler=Told(range(4), 2, False))), None, 0
    )
    for epoch, index in product(range(2), range(sampler.steps)):
        sampler(epoch, index)
    assert passes == [0, 1, 2, 3]
    with pytest.raises(PolytaskError, match="has a DistributedSampler"):
        feeds(a=DataLoader(items, batch_sampler=BatchSampler(DistributedSampler(items, 2, 0), 2, False)))


def test_a_stream_is_counted_up_to_its_limit_and_a_held_out_one_whatever_length_it_claims():
    class Endless(IterableDataset):
        def __iter__(self):
            return repeat((0, 0))

    class Modest(Stream):
        def __len__(self):
            return 4

    def length(split, stream, most):
        return feeds_of({"a": DataLoader(stream, 2)}, split, ["a"], most)[0].length

    assert (length("val", Endless(), 7), length("train", Stream(), 7), length("test", Modest(), None)) == (7, 5, 5)


def test_a_data_modules_random_split_is_the_same_each_time_and_its_hooks_see_each_batch():
    class Data(LightningDataModule):
        def setup(self, stage):
            self.items = [(x, 0) for x in (random.random(), np.random.rand())]

        def train_dataloader(self):
            return DataLoader(self.items, 2)

        def val_dataloader(self):
            return DataLoader(self.items, 2)

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] + (10 if self.trainer.training else 20), batch[1]

    (train, _), (val, _) = (next(iter(by_split(Data())[split])) for split in ("train", "val"))
    assert train.floor().tolist() == [10, 10]
    torch.testing.assert_close(train + 10, val)
