"""Training rows per second of PLE, side by side with DeepCTR-Torch and torch-rechub.

    python benchmarks/speed.py [small] [wide] [ids] [tasks] [--json FILE] [--device cuda] [--options]

All train one shape through their own loops, with the same batch size and threads, without validation. A peer's clock
is around an epoch on the first PEER_ROWS rows, of a model that is already built. Ours is around a whole fit of EPOCHS
on all rows, so it includes building the network and the Trainer, the weight average and the checkpoints. One column
takes away the peers' loaders. Runs alternate, and medians are compared. Exits with 1 if a target is missed.

`--options` times our `compile=true` and bf16 in place of the peers. The compiled fit follows one that has compiled it.
That takes half an hour on a processor without bf16 instructions.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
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
from polytask.training.products import fastest_products
from polytask.training.stage import Stage

EPOCHS = 3
PEER_ROWS = 40 * 1024
ID_VALUES = (500_000, 500_000, *(10 * 2**n for n in range(10)), 50, 50, 1000, 1000)
WORKLOADS = {  # the target against the faster peer, and what differs from experiment=small_ple
    "small": (4.5, ""),
    "wide": (2.5, "model.own_experts=2 model.shared_experts=2 model.hidden=[128] model.tower=[64]"),
    "ids": (8, "encoder.embedding=16 model.hidden=[64] model.tower=[32]"),
    "tasks": (6, "model.shared_experts=4 model.hidden=[32] model.tower=[16]"),
}
OF_PEERS = (
    "DeepCTR-Torch",
    "torch-rechub",
    "against the faster peer (range of rounds)",
    "against the faster peer on ready-made batches",
)
OF_OPTIONS = (
    "with `compile=true`",
    "in bf16",
    "share of the time that its matrix products need at this machine's peak",
)


def settings_for(name: str, device: str, *words: str) -> Settings:
    shape = WORKLOADS[name][1].split()
    return settings_of(composed(["experiment=small_ple", *shape, f"trainer.accelerator={device}", *words]))


def workload(name: str, device: str) -> tuple[TableDataset, Settings]:
    settings, rng = settings_for(name, device), np.random.default_rng(0)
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


def seconds(work: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start


def rates(works: Mapping[str, tuple[int, Callable[[], object]]], repeats: int) -> dict[str, list[float]]:
    """Each work comes with the rows that it trains on."""
    found: dict[str, list[float]] = {}
    for name, (rows, work) in [*works.items()] * repeats:
        found.setdefault(name, []).append(rows / seconds(work))
    return found


def first(rows: int, data: TableDataset) -> TableDataset:
    return replace(data, train=data.train.take(torch.arange(rows)))


def beside_peers(name: str, device: str, repeats: int) -> dict[str, float]:
    data, settings = workload(name, device)
    peers = {"deepctr": deepctr, "rechub": rechub}
    peers |= {f"{title}_ready": partial(peer, ready=True) for title, peer in peers.items()}
    for tool in (polytask, deepctr, rechub):
        seconds(tool(first(4096, data), settings))
    works = {"polytask": (EPOCHS * len(data.train), polytask(data, settings))}
    works |= {title: (PEER_ROWS, peer(first(PEER_ROWS, data), settings)) for title, peer in peers.items()}
    found = rates(works, repeats)
    ours, *others = map(median, found.values())
    rounds = [own / max(one, other) for own, one, other, *_ in zip(*found.values(), strict=True)]
    ratio = f"{ours / max(others[:2]):.1f}x ({min(rounds):.1f} to {max(rounds):.1f})"
    row([f"`{name}`", *(f"{rate:,.0f}" for rate in (ours, *others[:2])), ratio, f"{ours / max(others[2:]):.1f}x"])
    return dict(zip(found, (ours, *others), strict=True))


def with_options(name: str, device: str, repeats: int) -> dict[str, float]:
    """Also gives the rate at which this machine could do a step's matrix products, were they one large one."""
    data, settings = workload(name, device)
    network, square = LightningFitter(data, settings, Path()).untrained("count").module, torch.randn(2048, 2048)
    with FlopCounterMode(display=False) as counter:
        network(data.train.rows.inputs.take(slice(1024))).sum().backward()
    square = square.to(device)

    def products() -> None:
        with fastest_products(torch.nn.Linear(*square.shape), len(square), square.device):
            for _ in range(10):
                square @ square

    variants = {"polytask": [], "compiled": ["compile=true"], "bf16": ["++trainer.precision=bf16-mixed"]}
    works = {title: polytask(data, settings_for(name, device, *words)) for title, words in variants.items()}
    torch.compiler.reset()
    seconds(works["compiled"])
    counted = {title: (EPOCHS * len(data.train), work) for title, work in works.items()}
    counted["products"] = (20 * len(square) ** 3 * 1024 // counter.get_total_flops(), products)
    found = {title: median(each) for title, each in rates(counted, repeats).items()}
    ours, compiled, bf16, peak = found.values()
    row([f"`{name}`", f"{ours:,.0f}", f"{compiled / ours:.2f}x", f"{bf16 / ours:.2f}x", f"{ours / peak:.0%}"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--json", type=Path, help="write {workload: {tool: rows per second}}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where every tool trains")
    parser.add_argument("--options", action="store_true", help="time compile=true and bf16, and not the peers")
    asked = parser.parse_args()
    if unknown := set(asked.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workload {min(unknown)!r}")
    if asked.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a CUDA GPU, and PyTorch sees none")
    hardware = torch.cuda.get_device_name() if asked.device == "cuda" else f"{torch.get_num_threads()} threads"
    header(f"rows/s on {hardware}", "polytask", *(OF_OPTIONS if asked.options else OF_PEERS))
    measure = with_options if asked.options else beside_peers
    found = {name: measure(name, asked.device, asked.repeats) for name in asked.workloads}
    if asked.json:
        asked.json.write_text(json.dumps(found, indent=1))
    leads = {
        name: own["polytask"] / max(own["deepctr"], own["rechub"]) for name, own in found.items() if "rechub" in own
    }
    sys.exit(any(lead < WORKLOADS[name][0] for name, lead in leads.items()))


if __name__ == "__main__":
    main()
