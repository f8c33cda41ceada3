import pandas as pd
import pytest
import torch
from support import MIXED, assert_export_matches, network_for, quick_fit, random_rows, shop

import polytask
from polytask.core.devices import on_device
from polytask.objectives.fisher import fisher_diagonal

ROWS = shop(40, 1)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, "cuda"), ({"device": "cuda:0"}, "cuda"), ({"device": "cpu"}, "cpu")]
)
def test_a_loaded_model_predicts_and_evaluates_on_its_device(shop_run, gpu, computed_on, options, expected):
    model = polytask.load(shop_run, **options)
    assert len(model.predict(ROWS)) == model.evaluate(ROWS)["tasks"]["spend"]["rows"] == len(ROWS)
    assert computed_on == {expected}


@pytest.mark.parametrize(("options", "expected"), [([], "cuda"), (["--device", "cpu"], "cpu")])
def test_the_commands_take_a_device(shop_run, gpu, computed_on, cli, options, expected):
    ROWS.to_csv("rows.csv", index=False)
    assert cli("predict", shop_run, "rows.csv", "-o", "out.csv", *options)[0] == 0
    assert cli("evaluate", shop_run, "rows.csv", *options)[0] == 0
    assert computed_on == {expected}


@pytest.mark.parametrize(("accelerator", "expected"), [("auto", "cuda"), ("cpu", "cpu")])
def test_a_run_does_all_on_its_own_device(gpu, computed_on, accelerator, expected):
    """The Fisher, thresholds, scores, importance, the tasks' correlation, and the model that it returns."""
    frame, trainer = shop(100)[["visits", "city", "clicked", "spend"]], {"accelerator": accelerator}
    extras = {"strategy": "ewc", "importance": True, "tune_thresholds": True, "model": "shared_bottom"}
    quick_fit(frame, ["clicked", "spend"], epochs=1, trainer=trainer, run_dir="run", **extras).predict(ROWS)
    quick_fit(frame, epochs=1, trainer=trainer, resume="run").predict(ROWS)
    assert computed_on == {expected}


def test_the_fisher_equals_that_on_the_cpu(gpu):
    schema, rows = random_rows(MIXED)
    network = network_for(schema, rows, "mmoe")
    found = fisher_diagonal(schema, on_device(network, torch.device("cuda", 0)), rows)
    torch.testing.assert_close(found, fisher_diagonal(schema, network, rows), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"name": "ridge"}, "cuda"),
        ({"name": "lspc"}, "cuda"),
        ({"name": "mtgp", "steps": 2}, "cuda"),
        ({"name": "random_forest"}, "cpu"),
        ({"name": "lightgbm"}, "cpu"),
    ],
    ids=["ridge", "lspc", "mtgp", "random_forest", "lightgbm"],
)
@pytest.mark.slow(but=["simulated-ridge", "simulated-lightgbm"])
def test_solved_models_fit_on_the_cpu_and_all_but_trees_predict_on_the_gpu(gpu, computed_on, model, expected):
    fitted = quick_fit(shop(100), ["clicked", "tier"], model=model, trainer={"accelerator": "auto"}, run_dir="run")
    on_cpu = fitted.predict(ROWS)
    assert computed_on == {"cpu"}
    computed_on.clear()
    pd.testing.assert_frame_equal(polytask.load("run").predict(ROWS), on_cpu, atol=1e-9, rtol=0)
    assert computed_on == {expected}


@pytest.mark.slow(but=["simulated"])
def test_a_model_on_the_gpu_saves_adapts_and_is_a_source(gpu):
    strategy, trainer = {"name": "maml", "tasks": 2, "adapt_steps": 1}, {"accelerator": "gpu", "limit_train_batches": 2}
    settings = {"epochs": 1, "model": "shared_bottom", "trainer": trainer}
    quick_fit(shop(200), ["clicked"], task_column="city", strategy=strategy, **settings).save("meta")
    few = ROWS.assign(city="Lagos")
    here, there = (polytask.load("meta", device).adapt(few) for device in ("cpu", "cuda"))
    assert there.device.type == "cuda"
    pd.testing.assert_frame_equal(there.predict(few), here.predict(few), atol=1e-4, rtol=0)

    quick_fit(shop(100), ["clicked"], drop=["spend"], strategy="ewc", run_dir="old", **settings)
    for name, targets in (("transfer", ["spend"]), ("ewc", ["clicked", "spend"])):
        model = quick_fit(shop(100), targets, strategy={"name": name, "source": "old"}, **settings)
        assert model.device.type == "cuda" and model.predict(ROWS)["spend"].notna().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU: a simulated one cannot be traced")
def test_a_model_on_the_gpu_exports(shop_run):
    assert_export_matches(polytask.load(shop_run, "cuda"), ROWS)
