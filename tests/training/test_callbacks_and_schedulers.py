"""`callbacks`, `scheduler` and `_target_` in polytask's own runs."""

import json
import math
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping
from support import prepared, quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.config.composing import composed, values_of
from polytask.config.settings import Settings
from polytask.training.fitter import LightningFitter
from polytask.training.schedulers import SCHEDULERS, after_validation
from polytask.training.stage import Stage

TARGETS = ["clicked", "spend"]


@pytest.fixture(scope="module")
def data():
    return prepared(shop(200), targets=TARGETS)


def fitter_with(data, epochs=3, **groups):
    """With whole groups replaced."""
    values = values_of(composed([f"trainer.max_epochs={epochs}", "trainer.accelerator=cpu"]))
    return LightningFitter(data, Settings.checked(values | groups), Path("stages"))


def rates(scheduler, steps):
    found = []
    for _ in range(steps):
        found.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        scheduler.step()
    return found


def sgd():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)


def test_the_schedules_are_pytorchs():
    def ours(name, **settings):
        return rates(SCHEDULERS[name](sgd(), lambda: 20, **settings), 20)

    schedulers = torch.optim.lr_scheduler
    assert ours("one_cycle") == pytest.approx(rates(schedulers.OneCycleLR(sgd(), 1, 20), 20))
    cosine = rates(schedulers.CosineAnnealingLR(sgd(), 16, 0.1), 16)
    assert ours("cosine", warmup=0.2, final=0.1) == pytest.approx([0.25, 0.5, 0.75, 1, *cosine])
    assert ours("none", warmup=2) == [0.5] + [1] * 19


def test_a_plateau_cuts_the_rate_after_its_patience():
    scheduler, found = SCHEDULERS["plateau"](sgd(), lambda: 20), []
    for value in (1, 2, 2, 1, 1, 3, 3, 3):
        after_validation(scheduler, value, math.nan)
        found += rates(scheduler, 1)
    assert found == [1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25]


def test_a_released_schedulers_state_goes_on_along_a_longer_schedule():
    longer = SCHEDULERS["cosine"](sgd(), lambda: 40)
    longer.load_state_dict({"last_epoch": 20, "base_lrs": [0.1]})
    assert rates(longer, 1) == pytest.approx([0.05])
    plateau = SCHEDULERS["plateau"](sgd(), lambda: 40)
    plateau.load_state_dict({"last_epoch": 20, "base_lrs": [1], "best": 2, "waited": 1, "cuts": 1})
    assert rates(plateau, 1) == [0.5]
    after_validation(plateau, 1, math.nan)
    assert rates(plateau, 1) == [0.25]


class Stop(Callback):
    def __init__(self, step=None):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("scheduler", "step"),
    [({"name": "plateau", "patience": 1, "warmup": 2}, 19), ("one_cycle", 7)],
    ids=["plateau", "cycle"],
)
@pytest.mark.slow
def test_a_schedule_resumes_exactly(scheduler, step):
    settings = {"epochs": 6, "scheduler": scheduler, "optimizer": {"lr": 0.1}, "encoder": {"sparse": True}}
    whole = quick_fit(shop(200), TARGETS, run_dir="whole", **settings)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            quick_fit(shop(200), TARGETS, run_dir="cut", callbacks=[Stop(step)], **settings)
    finally:
        signal.signal(signal.SIGINT, before)
    resumed = polytask.fit(shop(200), resume="cut", verbose=False)
    one, other = (pd.read_csv(f"{run}/stages/joint/history.csv").drop(columns="seconds") for run in ("whole", "cut"))
    pd.testing.assert_frame_equal(one, other, check_exact=True)
    assert one["lr"].nunique() > 1 and resumed.metrics["test"] == whole.metrics["test"]


def test_callback_objects_see_the_metrics_and_can_stop_each_stage():
    class Watch(Callback):
        def on_train_epoch_end(self, trainer, module):
            seen.append([float(trainer.callback_metrics[key]) for key in ("train/loss", "val/score")])

    seen, stop = [], EarlyStopping("val/score", mode="max", min_delta=10, patience=2)
    strategy = {"name": "ensemble", "members": 2}
    quick_fit(shop(200), TARGETS, epochs=9, run_dir="run", callbacks=[Watch(), stop], strategy=strategy)
    stages = sorted(Path("run/stages").iterdir())
    history = pd.concat(pd.read_csv(stage / "history.csv") for stage in stages)
    assert history["epoch"].tolist() == [1, 2, 3] * 2
    torch.testing.assert_close(seen, history[["train/loss", "val/score"]].to_numpy().tolist())
    assert not json.loads((stages[0] / "result.json").read_text())["result"]["cut_short"]


def test_a_callback_gets_the_public_module_whose_predictor_reads_raw_rows():
    class Keep(Callback):
        def on_validation_end(self, trainer, module):
            assert type(module) is polytask.MultiTaskModule
            self.predictor = module.predictor()

    fitted = quick_fit(shop(200), TARGETS, epochs=1, calibrate=False, callbacks=[keep := Keep()])
    pd.testing.assert_frame_equal(keep.predictor.predict(shop(20, 1)), fitted.predict(shop(20, 1)))


def test_targets_build_the_optimiser_the_scheduler_the_callbacks_and_the_logger(data):
    stock = "lightning.pytorch.callbacks"
    fitter = fitter_with(
        data,
        optimizer={"_target_": "torch.optim.RMSprop", "_partial_": True, "lr": 0.01},
        scheduler={"_target_": "torch.optim.lr_scheduler.MultiStepLR", "milestones": [1, 2], "gamma": 0.5},
        callbacks={
            "rate": {"_target_": f"{stock}.LearningRateMonitor"},
            "best": {"_target_": f"{stock}.ModelCheckpoint", "monitor": "val/score", "mode": "max"},
            "off": None,
        },
        logger={"_target_": "lightning.pytorch.loggers.CSVLogger", "save_dir": "logs", "name": "mine"},
    )
    fitter.tracker.start(fitter.settings.model_dump(mode="json"), Path(), "id", print)
    fitter.fit(Stage("joint"))
    fitter.tracker.finish("success")
    logged = pd.read_csv("logs/mine/version_0/metrics.csv")
    assert logged["lr-RMSprop"].dropna().tolist() == [0.01, 0.005, 0.0025]
    (kept,) = Path("stages/joint/checkpoints").iterdir()
    assert kept.name.startswith(f"epoch={logged['val/score'].dropna().argmax()}-")
    fitter.fit(Stage("refit", epochs=[1]))  # has no score for ModelCheckpoint to wait for
    assert not Path("stages/refit/checkpoints").exists()


def test_pytorchs_own_plateau_follows_the_validation(data):
    plateau = {"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "patience": 0, "threshold": 0.9}
    fitter_with(data, optimizer={"name": "sgd", "lr": 0.01}, scheduler=plateau).fit(Stage("joint"))
    assert pd.read_csv("stages/joint/history.csv")["lr"].tolist() == pytest.approx([1e-2, 1e-3, 1e-4])


def test_checking_a_target_imports_nothing_and_building_it_names_the_mistake(data, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("noisy_module.py").write_text("open('imported', 'w').close()\nclass Plain: ...\n")
    fitter = fitter_with(data, callbacks={"mine": {"_target_": "noisy_module.Plain"}})
    assert not Path("imported").exists()
    with pytest.raises(PolytaskError, match="callbacks.mine._target_=noisy_module.Plain gives a Plain"):
        fitter.fit(Stage("joint"))
    with pytest.raises(PolytaskError, match="Cannot build optimizer from torch.optim.SGD: .*'rate'"):
        fitter_with(data, optimizer={"_target_": "torch.optim.SGD", "rate": 1}).fit(Stage("joint"))
    with pytest.raises(PolytaskError, match="callbacks.mine needs a _target_"):
        fitter_with(data, callbacks={"mine": {"patience": 3}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "ridge", "scheduler": "cosine"}, "scheduler=cosine is for neural models"),
        ({"model": "ridge", "callbacks": [Callback()]}, "callbacks is for neural models"),
        ({"model": "ridge", "callbacks": {"a": {"_target_": "a.B"}}}, "callbacks is for neural models"),
        ({"scheduler": "plateau", "split": {"val": 0}}, "needs validation rows"),
        ({"scheduler": "cosine", "epochs": -1}, "how long training takes"),
        ({"callbacks": [EarlyStopping]}, "the class EarlyStopping"),
        ({"callbacks": [EarlyStopping("val_loss")]}, "`val_loss` which is not available.*`val/loss`"),
        ({"callbacks": [Callback()], "trainer": {"devices": 2}}, "cannot be sent to other processes"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(200), TARGETS, **settings)


@pytest.mark.slow
def test_a_schedule_on_two_ranks_is_that_of_one():
    scheduler = {"name": "plateau", "patience": 1, "warmup": 0.2}
    shop(200).to_csv("shop.csv", index=False)
    callbacks = {"rate": {"_target_": "lightning.pytorch.callbacks.LearningRateMonitor"}}
    settings = {"epochs": 6, "scheduler": scheduler, "optimizer": "sgd", "callbacks": callbacks}
    settings |= {"model.dropout": 0, "optimizer.lr": 0.5}  # so high that the score stalls
    for ranks in (1, 2):
        quick_fit("shop.csv", TARGETS, run_dir=f"on{ranks}", trainer={"devices": ranks}, **settings)
    one, two = (pd.read_csv(f"on{ranks}/stages/joint/history.csv")[["lr", "train/loss"]] for ranks in (1, 2))
    pd.testing.assert_frame_equal(one, two, atol=1e-4)
    assert one["lr"].nunique() > 1
