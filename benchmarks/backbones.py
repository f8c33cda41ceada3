"""The examples on a backbone of one's own, and office_caltech beside LibMTL.

    pip install --no-deps LibMTL==1.1.5
    POLYTASK_DATA=DIR python benchmarks/backbones.py [memory] [snips] [camvid] [office] [libmtl] [bare]

DIR/suite holds the three sets. Run it from the checkout, with nothing else beside it.
"""

import contextlib
import importlib
import io
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median, stdev
from types import SimpleNamespace
from typing import Any

import torch
from common import SEEDS, header, main, row, spread
from torch import nn

import polytask

sys.path.append(str(Path(__file__).parents[1]))
from examples.backbones import office_caltech

LORA = {"backbone.lora": 32, "optimizer.backbone_lr": 0.002, "trainer.max_epochs": 4}
DOMAINS = ("amazon", "caltech", "dslr", "webcam")
STEPS, BATCH_SIZE, RATE = 42, 16, 1e-4  # one pass over the largest domain
# Our settings, LibMTL's class with its arguments, and the domains. Its CAGrad is written for exactly three tasks.
METHODS: dict[str, tuple[dict[str, Any], str, dict[str, Any], tuple[str, ...]]] = {
    "plain sum": ({}, "EW", {}, DOMAINS),
    "uncertainty": ({"weighting": "uncertainty"}, "UW", {}, DOMAINS),
    "PCGrad": ({"gradients": "pcgrad"}, "PCGrad", {}, DOMAINS),
    "CAGrad": ({"gradients": "cagrad"}, "CAGrad", {"calpha": 0.4, "rescale": 0}, ("amazon", "dslr", "webcam")),
}


def example(name: str, **settings: Any) -> dict[str, Any]:
    return polytask.fit(config=f"examples/backbones/{name}.yaml", verbose=False, **settings).metrics


def snips() -> bool:
    header("snips", "intent accuracy", "slot F1")
    holds = True
    for title, settings in {"all weights": {}, "LoRA": LORA}.items():
        found = example("snips", **settings)
        accuracy, f1 = found["test"]["intent"]["accuracy"], found["test"]["slots"]["slot_f1"]
        row([title, f"{accuracy:.3f}", f"{f1:.3f}"])
        holds &= accuracy >= 0.97 and f1 >= 0.93
    return holds


def against_single_tasks(name: str, metrics: list[str]) -> tuple[list[float], list[float]]:
    """Prints the example's comparison, and returns each column's mean with sharing and without."""
    folder = os.environ.get("BENCHMARK_RUNS")
    config, run_dir = f"examples/backbones/{name}.yaml", folder and Path(folder, name)
    models = polytask.compare(config=config, variants={"shared": {}}, metrics=metrics, run_dir=run_dir)["models"]
    shared, alone = ([figure["mean"] for figure in models[model]["figures"]] for model in ("shared", "single_task"))
    return shared, alone


def camvid() -> bool:
    (shared, *_), (alone, *_) = against_single_tasks("camvid", ["miou", "accuracy", "rmse"])
    return shared >= alone - 0.01


def office() -> bool:
    shared, alone = map(fmean, against_single_tasks("office_caltech", ["accuracy"]))
    print(f"Mean accuracy: {shared:.4f} shared, {alone:.4f} single-task")
    return shared > alone


class Clocked:
    """Yields fixed batches, and notes when each is fetched. So all three loops are timed in the same way."""

    def __init__(self, batches: list[Any]) -> None:
        self.batches, self.times = batches, []

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        self.times = []
        return Fetching(self)

    @property
    def step_seconds(self) -> float:
        return median(later - earlier for earlier, later in zip(self.times, self.times[1:], strict=False))


class Fetching:
    def __init__(self, loader: Clocked) -> None:
        self.times, self.batches = loader.times, iter(loader.batches)

    def __next__(self) -> Any:
        self.times.append(time.perf_counter())
        return next(self.batches)

    next = __next__  # which is what LibMTL calls


def office_batches(
    seed: int, domains: tuple[str, ...], steps: int = STEPS
) -> tuple[dict[str, Clocked], dict[str, Any]]:
    splits = office_caltech.loaders(f"{os.environ['POLYTASK_DATA']}/suite/office_caltech.parquet", BATCH_SIZE)
    torch.manual_seed(seed)
    train = {name: Clocked(list(islice(_passes(splits["train"][name]), steps))) for name in domains}
    return train, {name: splits["test"][name] for name in domains}


def _passes(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


@torch.no_grad()
def mean_accuracy(predict: Callable[[torch.Tensor, str], torch.Tensor], test: dict[str, Any]) -> float:
    right = {name: torch.cat([predict(x, name).argmax(1) == y for x, y in loader]) for name, loader in test.items()}
    return fmean(float(own.float().mean()) for own in right.values())


def with_polytask(settings: dict[str, Any], train: dict[str, Clocked], seed: int) -> Callable[..., torch.Tensor]:
    """Trains as LibMTL does: linear heads, Adam at one rate, and no average of the weights."""
    model = polytask.fit(
        {"train": train},
        backbone=office_caltech.ResNet,
        tasks=[{"name": name, "kind": "multiclass", "classes": 10, "head": "linear"} for name in train],
        optimizer={"name": "adam", "lr": RATE},
        trainer={"max_epochs": 1},
        seed=seed,
        verbose=False,
        **{"ema": 0} | settings,
    )
    return lambda x, name: model.predict(x)[name]


def with_libmtl(
    weighting: str, arguments: dict[str, Any], train: dict[str, Clocked], seed: int
) -> Callable[..., torch.Tensor]:
    """Runs LibMTL's own Trainer and methods, which as released need a GPU and PyTorch 1.

    It is given the CPU, a stand-in for a module that torchvision has dropped, and the `zero_grad` of PyTorch 1.
    """
    sys.modules["torchvision.models.utils"] = SimpleNamespace(load_state_dict_from_url=None)
    library = importlib.import_module("LibMTL")
    del sys.modules["torchvision.models.utils"]

    class OnTheCPU(library.Trainer):
        device = property(lambda self: torch.device("cpu"), lambda self, named: None)

        def test(self, *_: Any, **__: Any) -> None:
            self.meter.display_best_result = lambda: None

    class Encoder(office_caltech.ResNet):
        def zero_grad(self, set_to_none: bool = False) -> None:
            super().zero_grad(set_to_none)

    torch.manual_seed(seed)
    tasks = {
        name: {
            "metrics": ["Acc"],
            "metrics_fn": library.metrics.AccMetric(),
            "loss_fn": library.loss.CELoss(),
            "weight": [1],
        }
        for name in train
    }
    with contextlib.redirect_stdout(io.StringIO()):
        trainer = OnTheCPU(
            tasks,
            getattr(library.weighting, weighting),
            library.architecture.HPS,
            Encoder,
            nn.ModuleDict({name: nn.Linear(512, 10) for name in train}),
            rep_grad=False,
            multi_input=True,
            optim_param={"optim": "adam", "lr": RATE},
            scheduler_param=None,
            arch_args={},
            weight_args=arguments,
        )
        trainer.train(train, None, 1)
    return lambda x, name: trainer.model.eval()(x, name)[name]


def with_bare_loop(train: dict[str, Clocked]) -> None:
    backbone, heads = office_caltech.ResNet(), nn.ModuleList(nn.Linear(512, 10) for _ in train)
    optimizer = torch.optim.Adam([*backbone.parameters(), *heads.parameters()], RATE, fused=True)
    for batches in zip(*train.values(), strict=True):
        optimizer.zero_grad()
        sum(
            nn.functional.cross_entropy(head(backbone(x)), y) for head, (x, y) in zip(heads, batches, strict=True)
        ).backward()
        optimizer.step()


def libmtl() -> bool:
    header("office_caltech", "accuracy", "LibMTL's", "ms a step", "LibMTL's", "times as fast")
    holds = True
    for title, (settings, weighting, arguments, domains) in METHODS.items():
        accuracies, seconds = ([], []), ([], [])
        for seed in SEEDS:
            train, test = office_batches(seed, domains)
            for side, fit in enumerate((partial(with_polytask, settings), partial(with_libmtl, weighting, arguments))):
                predict = fit(train, seed)
                seconds[side].append(train[domains[0]].step_seconds)
                accuracies[side].append(mean_accuracy(predict, test))
        ratio = median(theirs / ours for ours, theirs in zip(*seconds, strict=True))
        row(
            [
                title,
                *(spread(own, 3) for own in accuracies),
                *(f"{1000 * median(own):.0f}" for own in seconds),
                f"{ratio:.2f}",
            ]
        )
        holds &= fmean(accuracies[0]) >= fmean(accuracies[1]) - max(map(stdev, accuracies))
        holds &= ratio >= (1.3 if "gradients" in settings else 1)
    return holds


def bare() -> bool:
    """Alternates short runs with the default average of the weights, and a bare loop."""
    train, _ = office_batches(0, DOMAINS, steps=12)
    ratios = []
    for seed in range(5):
        with_polytask({"ema": 0.998}, train, seed)
        ours = train[DOMAINS[0]].step_seconds
        with_bare_loop(train)
        ratios.append(ours / train[DOMAINS[0]].step_seconds)
    header("a step with the plain sum, over a bare loop's", "rounds")
    row([f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"])
    return median(ratios) <= 1.1


def memory() -> bool:
    """Scores as many pixels as NYUv2's 654 validation pictures have. Run it first, since it reads the process's peak."""
    x = torch.randn(6, 3, 288, 384)
    batch = (x, {"mask": torch.randint(-1, 13, (6, 288, 384)), "depth": x[:, 0], "normals": x})
    tasks = [
        {"name": "mask", "kind": "multiclass", "classes": 13, "head": "linear"},
        {"name": "depth", "kind": "regression", "head": "linear"},
        {"name": "normals", "kind": "custom", "head": nn.ConvTranspose2d(16, 3, 4, 4), "loss": nn.L1Loss()},
    ]
    model = polytask.MultiTaskModule.from_backbone(nn.Conv2d(3, 16, 4, 4), tasks=tasks, example=batch).predictor()
    peaks = []
    for batches in (4, 109):
        model.evaluate([batch] * batches)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    header("peak MB after 24 pictures", "after 654", "ratio")
    row([*map(round, peaks), f"{peaks[1] / peaks[0]:.2f}"])
    return peaks[1] < 1.2 * peaks[0]


if __name__ == "__main__":
    main(memory, snips, camvid, office, libmtl, bare)
