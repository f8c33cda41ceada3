"""`TableDataModule` and `MultiTaskModule` under a plain `lightning.Trainer`."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from backbone_runs import batches, trainer_for
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from support import EVERY_KIND, quick_fit, shop

import polytask
from polytask import MultiTaskModule, PolytaskError, TableDataModule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


@pytest.fixture(scope="module")
def data():
    return TableDataModule(shop(300), tasks=EVERY_KIND, batch_size=32)


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("weighting", ["fixed", "random"])
@pytest.mark.slow
def test_the_default_step_compiles_to_one_graph_with_the_same_gradient(data, weighting):
    module = MultiTaskModule.from_data(data, weighting=weighting)
    module.objective.weighting.draw(torch.device("cpu"))
    first, second, *_ = data.train_dataloader()
    compiled = torch.compile(module.training_step, fullgraph=True, backend="eager")
    compiled(first, 0)
    torch.manual_seed(0)  # for dropout
    with torch.compiler.set_stance("fail_on_recompile"):
        loss = compiled(second, 0)
    torch.manual_seed(0)
    expected, parameters = module.training_step(second, 0), list(module.network.parameters())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, parameters) for each in (loss, expected)))


def test_a_plain_trainer_gives_the_model_that_fit_gives(data):
    settings = {"model": {"name": "mmoe", "dropout": 0.2, "entire_space": True}, "weighting": "dwa", "seed": 3}
    module = MultiTaskModule.from_data(data, **settings)
    trainer = trainer_for(3)
    trainer.fit(module, datamodule=data)
    fitted = quick_fit(shop(300), tasks=EVERY_KIND, batch_size=32, epochs=3, **settings)
    assert fitted.metrics["train"]["best_epochs"] == {"joint": [3]}
    module.predictor().save("saved")
    pd.testing.assert_frame_equal(polytask.load("saved", "cpu").predict(shop(20, 1)), fitted.predict(shop(20, 1)))
    for split, run in (("val", trainer.validate), ("test", trainer.test)):
        (found,) = run(module, datamodule=data, verbose=False)
        score = (
            fitted.metrics["selection_score"]["val"] if split == "val" else fitted.metrics["summary"]["test"]["score"]
        )
        assert found[f"{split}/score"] == pytest.approx(score)
        assert found[f"{split}/mae/spend"] == pytest.approx(fitted.metrics[split]["spend"]["mae"])


def test_the_trainers_logger_gets_the_settings_and_each_step_epoch_and_validation(data):
    logger = CSVLogger("logs", version=0)
    trainer_for(1, logger=logger, log_every_n_steps=4).fit(MultiTaskModule.from_data(data), datamodule=data)
    logged = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
    steps = [logged.dropna(subset=name)["step"].tolist() for name in ("step/loss", "val/score", "train/loss")]
    assert steps == [[0, 4], [7], [7]]
    assert logger.experiment.hparams["model"]["name"] == "ple"


def test_a_module_refuses_the_batches_of_the_other_source(data):
    tasks = [{"name": "a", "kind": "binary"}]
    with pytest.raises(PolytaskError, match="built for a loader"):
        trainer_for(1).fit(MultiTaskModule.from_backbone(torch.nn.Identity(), 3, tasks=tasks), datamodule=data)
    with pytest.raises(PolytaskError, match="built for a TableDataModule"):
        trainer_for(1).fit(MultiTaskModule.from_data(data), batches())
    with pytest.raises(PolytaskError, match="takes encoded rows"):
        MultiTaskModule.from_data(data)(shop(5))


def test_stock_early_stopping_and_checkpoints_follow_the_score(data):
    module = MultiTaskModule.from_data(data, optimizer={"lr": 0.03})
    stop, best = EarlyStopping("val/loss", patience=2), ModelCheckpoint("best", monitor="val/loss")
    trainer = trainer_for(50, stop, best)
    trainer.fit(module, datamodule=data)
    assert f"epoch={stop.stopped_epoch - 2}-" in best.best_model_path
    (found,) = trainer.validate(module, datamodule=data, ckpt_path="best", verbose=False)
    assert found["val/loss"] == pytest.approx(float(best.best_model_score))


@pytest.mark.parametrize(
    "saved_at",
    [{"every_n_epochs": 1}, {"every_n_train_steps": 5}, {"every_n_train_steps": 7}],
    ids=["after an epoch", "within one", "in its last step"],
)
def test_resuming_from_a_stock_checkpoint_is_exact(data, saved_at):
    settings = {"model": {"dropout": 0.2}, "weighting": "dwa", "scheduler": {"name": "cosine", "warmup": 3}}
    whole, resumed = (MultiTaskModule.from_data(data, **settings) for _ in range(2))
    trainer_for(3, ModelCheckpoint("kept", "{step:02d}", save_top_k=-1, **saved_at)).fit(whole, datamodule=data)
    trainer_for(3).fit(resumed, datamodule=data, ckpt_path=sorted(Path("kept").iterdir())[1])
    assert_same_weights(resumed, whole)


def test_a_bare_loader_and_a_streamed_table_without_validation_train_too(data):
    attached, bare = (MultiTaskModule.from_data(data) for _ in range(2))
    trainer_for(2).fit(attached, datamodule=data)
    trainer_for(2).fit(bare, data.train_dataloader(), data.val_dataloader())
    assert_same_weights(bare, attached)
    streamed = TableDataModule(shop(), "spend", streaming=True, split={"val": 0})
    module = MultiTaskModule.from_data(streamed)
    trainer_for(8).fit(module, datamodule=streamed)
    assert module.predictor().evaluate(shop(200, 1))["tasks"]["spend"]["r2"] > 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "ridge"}, "not a neural model"),
        ({"strategy": "bagging"}, "Use polytask.fit"),
        ({"trainer": {"max_epochs": 1}}, "on your Trainer"),
        ({"batch_size": 8}, "on the TableDataModule"),
        ({"modle": "ple"}, "Did you mean 'model'"),
        ({"model": "single_task", "gradients": "pcgrad"}, "has none"),
    ],
)
def test_settings_that_cannot_work_are_refused(data, settings, message):
    with pytest.raises(PolytaskError, match=message):
        MultiTaskModule.from_data(data, **settings)


def test_a_trainer_or_table_that_cannot_work_is_refused(data):
    module = MultiTaskModule.from_data(data, scheduler="plateau")
    with pytest.raises(PolytaskError, match="nothing is validated"):
        trainer_for(1, limit_val_batches=0).fit(module, datamodule=data)
    with pytest.raises(PolytaskError, match="weights stay in float32"):
        trainer_for(1, precision="64-true").fit(module, datamodule=data)
    with pytest.raises(PolytaskError, match="built from another table"):
        trainer_for(1).fit(module, datamodule=TableDataModule(shop(300, 1), tasks=EVERY_KIND))
    with pytest.raises(PolytaskError, match="Pass it to MultiTaskModule.from_data"):
        TableDataModule(shop(), "spend", model="ple")
