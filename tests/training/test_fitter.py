import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from support import fitter_for, prepared, quick_fit, shop

from polytask import PolytaskError
from polytask.objectives import WEIGHTINGS
from polytask.trained.model import scores_on
from polytask.training.callbacks.checkpoints import SafeCheckpointIO
from polytask.training.products import fastest_products
from polytask.training.stage import Stage


@pytest.fixture(scope="module")
def data():
    frame = shop()
    frame.loc[np.arange(600) % 4 > 0, "spend"] = np.nan
    return prepared(frame, targets=["clicked", "spend"], drop=["bought", "tier"])


def history(stage="joint"):
    return pd.read_csv(f"stages/{stage}/history.csv")


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.module.parameters(), other.module.parameters(), strict=True))


def test_a_seed_fixes_the_metrics_and_zero_is_a_seed():
    def run(seed):
        torch.seed()
        metrics = quick_fit(shop(), ["clicked", "spend"], seed=seed, model={"dropout": 0.2}).metrics
        return metrics["val"], metrics["test"]

    assert run(0) == run(0) != run(1)


def test_training_stops_early_and_the_best_weights_come_back(data):
    model = fitter_for(data, patience=3, ema=0).fit(Stage("joint"))
    curve = history()["val/score"]
    assert len(curve) == curve.idxmax() + 1 + 3 < 200
    assert scores_on(model, data.val).selection_score == pytest.approx(curve.max(), abs=1e-9)


def test_a_monitor_where_less_is_better(data):
    model = fitter_for(data, patience=3, monitor="spend.mae").fit(Stage("joint"))
    assert scores_on(model, data.val).tasks["spend"]["mae"] == pytest.approx(history()["val/spend.mae"].min())


def test_single_task_keeps_each_task_at_its_own_best_epoch(data):
    fitter = fitter_for(data, model="single_task", patience=5)
    tasks = scores_on(fitter.fit(Stage("joint")), data.val).tasks
    epochs = fitter.results["joint"].best_epochs
    assert epochs[0] != epochs[1]
    for (task, metric), epoch in zip((("clicked", "auc"), ("spend", "r2")), epochs, strict=True):
        curve = history()[f"val/{metric}/{task}"]
        assert tasks[task][metric] == pytest.approx(curve[epoch - 1]) == curve[: epoch + 5].max()


def test_test_rows_and_unobserved_labels_never_touch_the_model(data):
    rows = data.train.rows
    spoilt = replace(rows, labels=torch.where(rows.observed, rows.labels, 1000.0))
    changed = replace(data, train=replace(data.train, rows=spoilt), test=None)
    assert same_weights(
        *(fitter_for(each, **{"trainer.max_epochs": 3}).fit(Stage("joint")) for each in (data, changed))
    )


def test_an_epochs_loss_does_not_depend_on_the_batch_size(data):
    def losses(batch_size):
        fitter_for(data, batch_size, optimizer={"lr": 1e-12}, model={"dropout": 0}).fit(Stage("joint", epochs=[1]))
        return history()[["train/loss/clicked", "train/loss/spend"]].to_numpy()

    np.testing.assert_allclose(losses(3), losses(1000), rtol=1e-5)


def test_learned_weights_move_after_one_step_without_decay_and_are_checkpointed(data):
    fitter_for(data, 1000, weighting="uncertainty").fit(Stage("joint", epochs=[1]))
    checkpoint = torch.load("stages/joint/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 1 and checkpoint["state_dict"]["objective.weighting.log_variance"].all()
    assert checkpoint["optimizer_states"][0]["param_groups"][1]["weight_decay"] == 0


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_an_idle_tasks_own_parameters_stay_bit_for_bit(data, optimizer):
    fitter = fitter_for(data, optimizer={"name": optimizer, "weight_decay": 0.01})
    before = fitter.fit(Stage("both", epochs=[1]))
    after = fitter.fit(Stage("first", tasks=[0], epochs=[2]), before)
    for (name, old), new in zip(before.module.named_parameters(), after.module.parameters(), strict=True):
        if name in before.module.owners:
            assert (old != new).reshape(2, -1).any(1).tolist() == [True, False], name


def test_the_slot_for_unknown_categories_is_trained(data):
    def moved(rate):
        fitter = fitter_for(data, unknown_rate=rate, optimizer={"weight_decay": 0})
        start = fitter.parts_for(Stage("joint")).module
        torch.manual_seed(0)
        before, after = (
            n.encoder.parts["categorical"] for n in (start.network, fitter.fit(Stage("joint", epochs=[3])).module)
        )
        return (before.table != after.table)[:, before.starts[:, 0]].all(0)

    assert moved(0.01).all() and not moved(0.0).any()


def test_a_loss_that_blows_up_names_its_task(data):
    with pytest.raises(PolytaskError, match="'spend' became NaN or infinite"):
        fitter_for(data, optimizer={"name": "sgd", "lr": 1e6}).fit(Stage("joint"))


def test_bf16_with_clipping_and_accumulation(data):
    trainer = {"precision": "bf16-mixed", "gradient_clip_val": 1.0, "accumulate_grad_batches": 2, "max_epochs": 15}
    assert scores_on(fitter_for(data, trainer=trainer).fit(Stage("joint")), data.val).summary["score"] > 0.6


def test_training_without_validation_rows_keeps_the_last_epoch():
    metrics = quick_fit(shop(), ["clicked"], epochs=3, split={"val": 0}).metrics
    assert metrics["train"]["best_epochs"] == {"joint": [3]} and metrics["summary"]["val"]["score"] is None


def test_the_time_per_step_leaves_out_validation():
    class SlowValidation(Callback):
        def on_validation_start(self, trainer, module):
            time.sleep(0.3)

    train = quick_fit(shop(50), ["clicked"], callbacks=[SlowValidation()]).metrics["train"]
    assert 0 < train["seconds_per_step"] <= train["seconds"] / train["epochs"] - 0.3


@pytest.mark.parametrize("monitor", ["score", "auc"])
def test_few_rows_for_several_rare_labels_keep_the_last_epoch_near_the_least_loss(monitor):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 30))).add_prefix("x")
    frame = frame.assign(**{name: frame[f"x{at}"] + rng.normal(size=400) > 1.8 for at, name in enumerate("abc")})
    model = quick_fit(
        frame, list("abc"), 20, model="shared_bottom", monitor=monitor, split={"val": 0.25}, run_dir="run"
    )
    history, (kept,) = pd.read_csv("run/stages/joint/history.csv"), model.metrics["train"]["best_epochs"]["joint"]
    if monitor == "auc":
        assert kept == history.epoch[history["val/auc"].idxmax()]
    else:
        losses = history.filter(regex="^val/.*log_loss").mean(axis=1)
        near = losses <= losses.min() * (1 + 0.7 / model.metrics["val"]["a"]["rows"] ** 0.5)
        assert history.epoch[losses.idxmin()] < kept == history.epoch[near].max()


def test_short_epochs_are_saved_at_the_first_and_the_last(monkeypatch):
    saved, save = [], SafeCheckpointIO.save_checkpoint
    monkeypatch.setattr("polytask.training.callbacks.base.WRITE_EVERY", 3600)
    monkeypatch.setattr(
        SafeCheckpointIO, "save_checkpoint", lambda *given, **_: saved.append(given[1]["epoch"]) or save(*given)
    )
    quick_fit(shop(100), "spend", 5, model="shared_bottom", run_dir="run")
    assert saved == [0, 4] and len(pd.read_csv("run/stages/joint/history.csv")) == 5


@pytest.mark.parametrize("routing", [True, False])
def test_the_history_in_the_checkpoint_does_not_grow_with_the_tasks(routing):
    widths = []
    for tasks in (110, 150):
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40 * tasks, 2)), columns=["x", "y"])
        frame["task"] = [f"t{row % tasks:03}" for row in range(len(frame))]
        model = {"name": "ple", "routing": routing, "hidden": [4], "tower": [2]}
        fitted = quick_fit(frame, "y", 1, task_column="task", model=model, run_dir=f"{tasks}", batch_size=1024)
        checkpoint = torch.load(f"{tasks}/stages/joint/last.ckpt")
        (row,) = checkpoint["callbacks"]["History"]["rows"]
        assert list(row) == list(pd.read_csv(f"{tasks}/stages/joint/history.csv"))
        assert sum(name.startswith("train/loss/") for name in row) == 100 and len(fitted.metrics["val"]) == tasks
        widths.append(sum(not name.startswith("val/") for name in row))
    assert widths[0] == widths[1] and len(row) < 1000


@pytest.mark.parametrize("name", [name for name in WEIGHTINGS.names() if "polytask." in WEIGHTINGS[name].__module__])
def test_a_weighting_changes_its_tensors_in_place(name):
    """A CUDA graph holds their addresses."""
    addresses = []

    class Note(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            weighting = module.objective.weighting
            held = [*weighting.buffers(), *filter(torch.is_tensor, vars(weighting).values())]
            addresses.append((held, [tensor.data_ptr() for tensor in held]))

    quick_fit(shop(200), ["clicked", "spend"], 3, weighting=name, callbacks=[Note()])
    assert len(addresses) > 3 and all(each == addresses[0][1] for _, each in addresses)


def test_products_stay_in_float32_and_the_switch_is_put_back():
    switch, layer = torch.backends.mkldnn.matmul, torch.nn.Linear(256, 256)
    before, rows = switch.fp32_precision, torch.randn(1024, 256, generator=torch.Generator().manual_seed(0))
    exact = rows.double() @ layer.weight.double().T
    with pytest.raises(KeyboardInterrupt), fastest_products(layer, 1024, torch.device("cpu")):
        torch.testing.assert_close(rows @ layer.weight.T, exact.float())
        raise KeyboardInterrupt
    assert switch.fp32_precision == before
