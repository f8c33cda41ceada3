"""Small backbones and loaders for whole runs: rows, tokens and pixels. Other processes can import them."""

import torch
import torchmetrics
from torch import nn
from torch.utils.data import DataLoader

import polytask

ROW_TASKS = [{"name": "sign", "kind": "binary"}, {"name": "size", "kind": "regression"}]
TOKEN_TASKS = [
    {"name": "first", "kind": "multiclass", "classes": 3, "input": "pooled"},
    {"name": "tags", "kind": "multiclass", "classes": 4, "input": "tokens"},
]
PIXEL_TASKS = [
    {"name": "mask", "kind": "multiclass", "classes": 3, "ignore": 255},
    {"name": "depth", "kind": "regression"},
]


def drawn(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def rows(seed, count=64):
    return [(x, {"sign": int(x[0] > 0), "size": 500 + 100 * x[1]}) for x in drawn(seed, count, 3)]


def sentences(seed, count=64):
    """The last two of six tokens are padding."""
    words = torch.randint(12, (count, 6), generator=torch.Generator().manual_seed(seed))
    return [({"ids": ids}, {"first": ids[0] % 3, "tags": (ids % 4).where(torch.arange(6) < 4, -100)}) for ids in words]


def pictures(seed, count=32):
    """The labels follow from 2 by 2 blocks, and the top row has none."""
    found = []
    for x in drawn(seed, count, 3, 4, 6).repeat_interleave(2, 2).repeat_interleave(2, 3):
        mask, depth = x.argmax(0), 20 + 5 * x[:1]
        mask[0], depth[:, 0] = 255, torch.nan
        found.append((x, {"mask": mask, "depth": depth}))
    return found


def splits(make=rows, batch_size=16):
    return {
        "train": DataLoader(make(0), batch_size, shuffle=True),
        "val": DataLoader(make(1, 21), batch_size),
        "test": DataLoader(make(2, 19), batch_size),
    }


def row_splits(batch_size=16):
    return splits(rows, batch_size)


def of_task(items, name, batch_size=16, **options):
    return DataLoader([(x, labels[name]) for x, labels in items], batch_size, **options)


def whole(loader):
    return next(iter(DataLoader(loader.dataset, len(loader.dataset))))


def mlp(width=16, norm=False):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, width), *[nn.BatchNorm1d(width)] * norm, nn.Tanh())


def convolutions():
    """Two stages, of which the second halves the map."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8)), nn.Conv2d(8, 12, 2, stride=2))


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.pooler, self.unused = nn.Embedding(12, 10), nn.Linear(10, 8), nn.Linear(2, 2)

    def forward(self, x):
        tokens = self.embedding(x["ids"])
        return {"tokens": tokens, "pooled": self.pooler(tokens[:, 0])}


def vector_task(**changes):
    """A custom task, whose labels `with_vectors` adds."""
    torch.manual_seed(0)
    metrics = {"error": torchmetrics.MeanAbsoluteError()}
    return {
        "name": "vector",
        "kind": "custom",
        "head": nn.Linear(16, 3),
        "loss": nn.MSELoss(),
        "metrics": metrics,
    } | changes


def with_vectors(seed, count=64):
    return [(x, labels | {"vector": 2 * x}) for x, labels in rows(seed, count)]


def fitted(data=None, backbone=None, tasks=ROW_TASKS, epochs=2, trainer=None, **settings):
    trainer = {"max_epochs": epochs, "accelerator": "cpu"} | (trainer or {})
    settings = {"optimizer": {"lr": 0.02}, "verbose": False} | settings
    return polytask.fit(data or splits(), backbone=backbone or mlp(), tasks=tasks, trainer=trainer, **settings)
