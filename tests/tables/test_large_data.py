import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from killing import signalled
from support import EVERY_KIND, assert_export_matches, fitter_for, prepared, quick_fit, shop
from torch.utils._python_dispatch import TorchDispatchMode

from polytask.core.embeddings import SparseEmbedded
from polytask.nn import MODELS
from polytask.objectives import WEIGHTINGS
from polytask.rows import shards
from polytask.tables import prepare
from polytask.tables.spec import TableSpec
from polytask.tables.storage import cache
from polytask.training.sparse import RowUpdates
from polytask.training.stage import Stage


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 8_000)


def test_an_epoch_streams_every_row_once_in_a_new_order_and_ranks_share_it_evenly():
    frame = pd.DataFrame({"x": np.arange(2000) % 7, "y": np.arange(2000) + 0.5})
    spec = TableSpec(targets=("y",), streaming=True)
    data = prepare.prepare(spec, {"path": frame}, shard_folder=Path("shards"))

    def epoch(number, rank=0, ranks=1):
        sampler = fitter_for(data, 33).parts_for(Stage("joint")).loader.sampler
        sampler.assign(torch.device("cpu"), rank, ranks)
        batches = [sampler(number, index).batch for index in range(sampler.steps)]
        return torch.cat([batch.labels[batch.observed] for batch in batches]), list(map(len, batches))

    first, everything = epoch(0)[0], prepared(frame, targets=["y"]).train.rows.labels.flatten()
    assert len(data.shards.sizes) > 3 and first.sort().values.equal(everything.sort().values)
    assert not first.equal(epoch(1)[0]) and abs(first[:200].mean()) < 0.25  # the file was sorted by its label
    shares, sizes = zip(*(epoch(0, rank, 3) for rank in range(3)), strict=True)
    assert torch.cat(shares).sort().values.equal(first.sort().values) and sizes[0] == sizes[1] == sizes[2]


@pytest.mark.parametrize("strategy", ["joint", "alternating", "finetune", "ewc"])
@pytest.mark.slow
def test_every_strategy_learns_from_a_stream(strategy):
    val = quick_fit(shop(), tasks=EVERY_KIND, epochs=10, streaming=True, strategy=strategy, model="esmm").metrics["val"]
    assert val["clicked"]["auc"] > 0.7 and val["spend"]["r2"] > 0.3


@pytest.mark.slow
def test_size_chooses_streaming_and_the_cache_follows_the_file_and_the_settings(monkeypatch):
    monkeypatch.setattr(prepare, "MEMORY_SHARE", 1e-9)
    monkeypatch.setattr(cache, "SMALL_FILES", 0)

    def entries(**settings):
        quick_fit("shop.csv", ["clicked"], epochs=1, cache_dir="cache", run_dir=settings.pop("run", None), **settings)
        return {path.parent.name: path.stat().st_mtime_ns for path in Path("cache").glob("*/dataset.json")}

    shop().to_csv("shop.csv", index=False)
    first = entries(run="run")
    assert json.loads(Path("run/run.json").read_text())["fingerprint"]["streamed"]
    assert entries(model="mmoe", batch_size=64) == first and len(first) == 1
    assert len(entries(drop=["city"])) == 2
    shop(seed=1).to_csv("shop.csv", index=False)
    assert len(entries()) == 3


@pytest.mark.slow
def test_a_streamed_sparse_run_resumes_within_an_epoch(cli, monkeypatch):
    monkeypatch.setattr(cache, "_plugin_sources", list)  # other tests import plugins, and the child process does not
    shop().to_csv("shop.csv", index=False)
    words = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "data.streaming=true", "logger=csv"]
    words += ["encoder.sparse=true", "trainer.max_epochs=2", "data.cache_dir=cache"]
    assert cli("train", *words, "hydra.run.dir=whole")[0] == 0  # fills the cache, with this test's small shards
    assert signalled([*words, "hydra.run.dir=cut"], signal.SIGTERM, step=7)[0] == 128 + signal.SIGTERM
    assert cli("train", "resume=cut")[0] == 0
    assert len({Path(run, "model/weights.safetensors").read_bytes() for run in ("whole", "cut")}) == 1


@pytest.mark.slow
def test_rare_ids_share_a_slot_those_past_the_limit_are_hashed_and_all_of_it_exports():
    rng = np.random.default_rng(0)
    user = np.concatenate([rng.integers(300, size=6000), np.arange(1000, 1100)])
    frame = pd.DataFrame({"user_id": user, "tags": "a|b", "y": (user % 2).astype(int)})
    frame.loc[::2, "tags"] = "b|c"
    limits = {"max_categories": 100, "min_count": 3}
    model = quick_fit(frame, ["y"], epochs=4, model="shared_bottom", lists="tags", encoder={"sparse": True}, **limits)
    (feature,) = model.transform.of("categorical")
    assert len(feature.categories) == 100 and feature.buckets > 200 and model.metrics["test"]["y"]["auc"] > 0.95
    assert_export_matches(model, frame.iloc[::200])


def test_row_updates_are_adagrad_on_the_touched_rows_alone():
    table = SparseEmbedded([6], 1, 3)
    expected, squares = table.table.detach()[0].clone(), torch.zeros(6)
    (updates := RowUpdates(table, 0.1, enabled=True)).begin()
    for slots in ([1, 4, 1], [4, 2, 2]):
        gradients = torch.randn(3, 3)
        (table(torch.tensor([slots]))[:, 0].T * gradients).sum().backward()
        updates.step()
        for slot, gradient in zip(slots, gradients, strict=True):
            squares[slot] += gradient.square().mean()
        for slot, gradient in zip(slots, gradients, strict=True):
            expected[slot] -= 0.1 * gradient / squares[slot].sqrt()
    torch.testing.assert_close(table.table[0], expected)
    assert table.table[0, [0, 3, 5]].equal(expected[[0, 3, 5]])


@pytest.mark.slow
def test_size_chooses_sparse_updates_and_they_work_with_surgery_clipping_and_ewc():
    user = np.arange(44_000) % 22_000
    frame = pd.DataFrame({"user_id": user, "x": user % 5, "y": user % 5 > 2})
    model = quick_fit(frame, ["y"], epochs=1, categorical=["user_id"], min_count=1, split={"val": 0.01, "test": 0})
    assert model.module.settings["encoder"]["sparse"] and model.metrics["val"]["y"]["auc"] > 0.9
    for settings in ({"gradients": "pcgrad", "trainer": {"gradient_clip_val": 1}}, {"strategy": "ewc"}):
        small = {"model": "shared_bottom", "encoder": {"sparse": True}}
        val = quick_fit(shop(), ["clicked", "spend"], epochs=10, **small, **settings).metrics["val"]
        assert val["spend"]["r2"] > 0.4


class NoWaiting(TorchDispatchMode):
    """Reading a value from the meta device raises by itself. This adds the copies that block on a GPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = [each for each in torch.utils._pytree.tree_leaves(args) if torch.is_tensor(each)]
        if torch.is_tensor(result) and result.is_meta and any(each.is_cpu and each.ndim for each in tensors):
            assert (kwargs or {}).get("non_blocking"), function
        return result


@pytest.mark.parametrize(
    "settings",
    [{"model": name} for name in MODELS.names() if MODELS[name].__module__.startswith("polytask.")]
    + [{"weighting": name} for name in WEIGHTINGS.names() if WEIGHTINGS[name].__module__.startswith("polytask.")]
    + [{"encoder": {"sparse": True, "bins": 8}}],
    ids=str,
)
def test_a_step_never_waits_for_the_device(settings, shop_data):
    learner = fitter_for(shop_data, unknown_rate=0.01, **{"data.tasks": EVERY_KIND}, **settings)
    parts = learner.parts_for(Stage("joint"))
    module, sampler = parts.module.to("meta"), parts.loader.sampler
    sampler.assign(torch.device("meta"), 1, 2)
    module.row_updates.begin()
    with NoWaiting():
        total = module.objective(module.network, sampler(0, 0)).total
        total.backward()
        module.row_updates.step()
    assert total.is_meta


@pytest.fixture(scope="module")
def shop_data():
    return prepared(shop(), tasks=EVERY_KIND)
