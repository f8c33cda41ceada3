"""Training rows per second of PLE, side by side with DeepCTR-Torch and torch-rechub.

    python benchmarks/speed.py [small] [wide] [ids] [tasks] [--json FILE] [--device cuda]

All train one shape through their own loops, on the same rows, batch size and threads, without validation. A peer's
clock is around one epoch. Ours is around a whole fit of EPOCHS, so it includes building the network and the Trainer,
the weight average and the checkpoints. One column takes away the peers' loaders. The compiled fit follows one that
has compiled it. Runs alternate, and medians are compared. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch
from common import header, row
from peers import deepctr, rechub
from torch.utils.flop_counter import FlopCounterMode

from polytask.config.composing import composed, settings_of
from polytask.config.settings import Settings
from polytask.tables.catalogue import open_dataset
from polytask.tables.dataset import TableDataset
from polytask.tables.prepare import prepare
from polytask.training.fitter import LightningFitter
from polytask.training.stage import Stage

EPOCHS = 3
ID_VALUES = (500_000, 500_000, *(10 * 2**n for n in range(10)), 50, 50, 1000, 1000)
WORKLOADS = {  # the target against the faster peer, and what differs from experiment=small_ple
    "small": (4.5, ""),
    "wide": (2.2, "model.own_experts=2 model.shared_experts=2 model.hidden=[128] model.tower=[64]"),
    "ids": (8, "encoder.embedding=16 model.hidden=[64] model.tower=[32]"),
    "tasks": (5, "model.shared_experts=4 model.hidden=[32] model.tower=[16]"),
}


def workload(name: str, *words: str) -> tuple[TableDataset, Settings]:
    settings, rng = (
        settings_of(composed(["experiment=small_ple", *WORKLOADS[name][1].split(), *words])),
        np.random.default_rng(0),
    )
    data = prepare(*open_dataset(settings.data, {}))
    rows, schema = data.train.rows, data.schema
    if name == "ids":  # in place of census's inputs; id k has the chance 1 / k
        chances = (1 / np.arange(1, values + 1) for values in ID_VALUES)
        ids = pd.DataFrame({at: rng.choice(len(p), len(rows), p=p / p.sum()) for at, p in enumerate(chances)})
        inputs = rows.inputs.replace(
            numeric=rows.inputs.numeric[:, :0], categorical=torch.tensor(ids.to_numpy("int32")).contiguous()
        )
        rows, schema = replace(rows, inputs=inputs), schema.replace(numeric=0, categorical=ID_VALUES, features=())
    if name == "tasks":  # census's two labels, 16 times each, on a quarter of its rows
        rows = rows.take(slice(50_000))
        rows = replace(rows, **{part: getattr(rows, part).repeat(1, 16) for part in ("labels", "observed", "weights")})
        targets = tuple(task.model_copy(update={"name": f"t{at}"}) for at, task in enumerate(schema.targets * 16))
        schema = type(schema)(targets=targets, numeric=schema.numeric, categorical=schema.categorical)
    train = type(data.train).in_training(schema, rows)
    return TableDataset(schema, train, train.take(torch.arange(0)), data.test, transform=data.transform), settings


def polytask(data: TableDataset, settings: Settings) -> Callable[[], object]:
    def fit() -> None:
        with tempfile.TemporaryDirectory() as folder:
            options = settings.data["batch_size"], settings.data["unknown_rate"]
            LightningFitter(data, settings, Path(folder), *options).fit(Stage("joint", epochs=[EPOCHS]))

    return fit


def compiled(data: TableDataset, settings: Settings) -> Callable[[], object]:
    return polytask(data, settings.model_copy(update={"compile": True}))


def seconds(work: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start


def speeds(data: TableDataset, settings: Settings, repeats: int) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    few = replace(data, train=data.train.take(torch.arange(4096)))
    tools = {"polytask": polytask, "deepctr": deepctr, "rechub": rechub}
    tools |= {f"{tool.__name__}_ready": partial(tool, ready=True) for tool in (deepctr, rechub)}
    for tool in tools.values():
        seconds(tool(few, settings))
    torch.compiler.reset()
    seconds(compiled(data, settings))
    tools["compiled"] = compiled
    for name, tool in [*tools.items()] * repeats:
        rows = len(data.train) * (EPOCHS if tool in (polytask, compiled) else 1)
        found.setdefault(name, []).append(rows / seconds(tool(data, settings)))
    return found


def arithmetic(repeats: int, device: str) -> None:
    """On `wide`: the share of this machine's best rate for a large product, and what bf16 changes."""
    on_device = f"trainer.accelerator={device}"
    (data, settings), square = workload("wide", on_device), torch.randn(2048, 2048, device=device)
    network = LightningFitter(data, settings, Path()).untrained("count").module
    with FlopCounterMode(display=False) as counter:
        network(data.train.rows.inputs.take(slice(1024))).sum().backward()
    halved = settings_of(
        composed(["experiment=small_ple", *WORKLOADS["wide"][1].split(), on_device, "++trainer.precision=bf16-mixed"])
    )
    works = (polytask(data, settings), polytask(data, halved), lambda: [square @ square for _ in range(10)])
    plain, bf16, product = map(median, zip(*([seconds(work) for work in works] for _ in range(repeats)), strict=True))
    ours, peak = counter.get_total_flops() / 1024 * len(data.train) * EPOCHS / plain, 20 * len(square) ** 3 / product
    print(
        f"\n`wide` runs at {ours / peak:.0%} of the matrix-product peak ({peak / 1e9:.0f} GFLOP/s), and at {plain / bf16:.2f} times that speed in bf16."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--json", type=Path, help="write {workload: {tool: rows per second}}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where every tool trains")
    options, medians, missed = parser.parse_args(), {}, False
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workload {min(unknown)!r}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a CUDA GPU, and PyTorch sees none")
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else f"{torch.get_num_threads()} threads"
    header(
        f"rows/s on {hardware}",
        "polytask",
        "DeepCTR-Torch",
        "torch-rechub",
        "against the faster peer (range of rounds)",
        "against the faster peer on ready-made batches",
        "`compile=true` against our own",
    )
    for name in options.workloads:
        found = speeds(*workload(name, f"trainer.accelerator={options.device}"), options.repeats)
        medians[name] = {tool: median(rates) for tool, rates in found.items()}
        ours, *others, with_compile = medians[name].values()
        peers, ready = others[:2], others[2:]
        rounds = [own / max(first, second) for own, first, second, *_ in zip(*found.values(), strict=True)]
        ratio = f"{ours / max(peers):.1f}x ({min(rounds):.1f} to {max(rounds):.1f})"
        rates = (f"{rate:,.0f}" for rate in (ours, *peers))
        row(
            [
                f"`{name}`",
                *rates,
                ratio,
                f"{ours / max(ready):.1f}x",
                f"{with_compile / ours:.2f}x",
            ]
        )
        missed |= ours < WORKLOADS[name][0] * max(peers)
    if options.json:
        options.json.write_text(json.dumps(medians, indent=1))
    if "wide" in options.workloads:
        arithmetic(options.repeats, options.device)
    sys.exit(missed)


if __name__ == "__main__":
    main()
