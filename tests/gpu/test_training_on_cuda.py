from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import EVERY_KIND, fitter_for, prepared, quick_fit, shop
from torch.optim.optimizer import register_optimizer_step_pre_hook

import polytask
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.trained.model import predictions_for, scores_on
from polytask.training.stage import Stage


def built_in(registry):
    return [name for name in registry.names() if registry[name].__module__.startswith("polytask.")]


POOL = shop(60, 1)
META = {"tasks": ["clicked"], "task_column": "city", "model": "shared_bottom"}
PARTS = {name: {"model": name} for name in built_in(MODELS)}
PARTS |= {name: {"weighting": name} for name in built_in(WEIGHTINGS)}
PARTS |= {"sparse": {"encoder": {"sparse": True, "bins": 8}}, "entire_space": {"model": {"entire_space": True}}}
SURGERY = {name: {"gradients": name} for name in built_in(GRADIENTS)}
STRATEGIES = {
    "alternating": {"strategy": "alternating"},
    "finetune": {"strategy": "finetune", "tasks": ["clicked", "spend"]},
    "ewc": {"strategy": "ewc", "tasks": ["clicked", "spend"]},
    "pretrain": {"strategy": {"name": "pretrain", "epochs": 1}},
    "bagging": {"strategy": {"name": "bagging", "members": 2, "feature_fraction": 0.7, "combine": "weighted"}},
    "adaboost": {"strategy": {"name": "adaboost", "members": 2, "epochs": 1}, "tasks": ["clicked"]},
    "co_training": {"strategy": {"name": "co_training", "rounds": 1}, "unlabelled_path": POOL},
    "domains": {"strategy": {"name": "domain_adaptation", "epochs": 1, "rows": 16}, "target_path": POOL},
    "maml": {"strategy": {"name": "maml", "tasks": 2, "adapt_steps": 1}, **META},
    "learned_optimizer": {"strategy": {"name": "learned_optimizer", "steps": 2, "tasks": 2}, **META},
    "streamed": {"streaming": True, "refit": True},
}


@pytest.fixture(scope="module")
def data():
    return prepared(shop(300), tasks=EVERY_KIND)


def fitter_on(accelerator, data, trainer=(), **settings):
    settings |= {f"trainer.{key}": value for key, value in dict(trainer, accelerator=accelerator).items()}
    return fitter_for(data, 70, 0.01, **{"data.tasks": EVERY_KIND}, **settings)


def assert_same_predictions(*models, rows):
    """To float32's rounding, on the scale of each label."""
    found, expected = (model.predict(rows).select_dtypes("float") for model in models)
    pd.testing.assert_frame_equal(found / expected.abs().max(), expected / expected.abs().max(), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_default_run_takes_the_gpu_says_so_and_equals_one_on_the_cpu(gpu, capsys):
    def fit(**trainer):
        trainer = {"max_epochs": 1, **trainer}
        model = {"name": "ple", "dropout": 0}  # each device draws its own masks
        return polytask.fit(shop(200), tasks=EVERY_KIND, model=model, optimizer="sgd", trainer=trainer)

    model = fit()
    assert f"Device: cuda:0 ({torch.cuda.get_device_name(0)})\n" in capsys.readouterr().out
    assert_same_predictions(model, fit(accelerator="cpu"), rows=POOL)


@pytest.mark.parametrize("name", PARTS | SURGERY)
@pytest.mark.slow(but=["simulated-aitm", "simulated-pcgrad"])
def test_every_part_trains_and_predicts_as_on_the_cpu(gpu, data, computed_on, name):
    fitter = fitter_on("gpu", data, **(PARTS | SURGERY)[name])
    start = fitter.untrained("joint")
    model = fitter.fit(Stage("joint", epochs=[1]), start)
    found = predictions_for(model, data.val.rows.inputs)
    assert computed_on == {"cuda"}
    assert np.isfinite(found).all() and not np.allclose(found, predictions_for(start, data.val.rows.inputs))
    on_cpu = replace(model, device=torch.device("cpu"))
    np.testing.assert_allclose(found, predictions_for(on_cpu, data.val.rows.inputs), rtol=1e-4)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.slow(but=["simulated-16-mixed-pretrain"])
def test_every_strategy_trains_in_every_precision(gpu, precision, name):
    trainer = {"accelerator": "gpu", "precision": precision, "gradient_clip_val": 1.0, "limit_train_batches": 3}
    settings = {"tasks": EVERY_KIND} | STRATEGIES[name]
    model = quick_fit(shop(200), epochs=1, trainer=trainer, run_dir="run", **settings)
    assert model.device.type == "cuda" and model.metrics["val"]
    assert model.predict(POOL).notna().all(axis=None)
    assert_same_predictions(model, polytask.load("run", device="cpu"), rows=POOL)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.slow(but=["simulated-16-mixed"])
def test_mixed_precision_learns_with_clipping_and_sparse_tables(gpu, data, precision):
    trainer = {"precision": precision, "gradient_clip_val": 1.0}
    fitter = fitter_on("gpu", data, trainer, model="shared_bottom", encoder={"sparse": True}, optimizer={"lr": 0.02})
    assert scores_on(fitter.fit(Stage("joint", epochs=[8])), data.val).tasks["spend"]["r2"] > 0.5


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_16_mixed_clips_the_gradient_and_not_its_scaled_form(gpu, data, optimizer):
    norms = []

    def note(optimizer, *_):
        """A fused optimiser is told of a scale that it has yet to divide by."""
        gradients = [each.grad for group in optimizer.param_groups for each in group["params"]]
        scale = getattr(optimizer, "grad_scale", None)
        norms.append(float(torch.cat([each.flatten() for each in gradients]).norm()) / float(scale or 1))

    trainer = {"precision": "16-mixed", "gradient_clip_val": 0.01}
    with register_optimizer_step_pre_hook(note):
        fitter_on("gpu", data, trainer, model="shared_bottom", optimizer=optimizer).fit(Stage("joint", epochs=[3]))
    taken = [norm for norm in norms if np.isfinite(norm)]  # the others overflowed, and were skipped
    assert len(taken) > 3 and taken == pytest.approx([0.01] * len(taken), rel=1e-3)


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.slow(but=["simulated-aitm", "simulated-sparse"])
def test_a_step_never_waits_for_the_gpu(gpu, data, name):
    device, parts = torch.device("cuda", 0), fitter_on("gpu", data, **PARTS[name]).parts_for(Stage("joint"))
    module, sampler = parts.module.to(device), parts.loader.sampler
    sampler.assign(device, 0, 1)
    module.row_updates.begin()
    with torch.random.fork_rng([0]), gpu.never_waiting():
        total = module.objective(module.network, sampler(0, 0)).total
        total.backward()
        module.row_updates.step()
    assert total.is_cuda and total.isfinite()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.slow(but=["simulated-False"])
def test_deterministic_runs_are_equal_bit_for_bit(gpu, data, sparse):
    settings = {"model": {"dropout": 0.2, "entire_space": True}, "encoder": {"bins": 8, "sparse": sparse}}
    fitters = (fitter_on("gpu", data, {"deterministic": True}, **settings) for _ in range(2))
    first, second = (fitter.fit(Stage("joint", epochs=[1])).module.state_dict() for fitter in fitters)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("accelerator", "model"), [("gpu", "shared_bottom"), ("cpu", "shared_bottom"), ("auto", "ridge")]
)
def test_fit_leaves_the_callers_cuda_random_state(gpu, accelerator, model):
    torch.cuda.manual_seed_all(5)
    before = torch.cuda.get_rng_state_all()
    quick_fit(shop(100), ["clicked"], epochs=1, model=model, trainer={"accelerator": accelerator})
    torch.testing.assert_close(torch.cuda.get_rng_state_all(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("first", "second"), [("gpu", "cpu"), ("cpu", "gpu")])
@pytest.mark.slow(but=["simulated-gpu-cpu"])
def test_a_run_goes_on_on_another_device(gpu, first, second):
    settings = {"targets": ["clicked", "spend"], "model": "shared_bottom", "optimizer": "sgd"}
    quick_fit(shop(200), epochs=1, trainer={"accelerator": first}, run_dir="run", **settings)
    resumed = quick_fit(shop(200), epochs=2, trainer={"accelerator": second}, resume="run")
    assert_same_predictions(resumed, quick_fit(shop(200), epochs=2, **settings), rows=POOL)


@pytest.mark.slow
def test_cuda_graphs_train_the_model_of_plain_steps(gpu):
    settings = {"model": {"name": "ple", "dropout": 0}, "optimizer": "sgd", "batch_size": 64}
    graphed, plain = (
        quick_fit(shop(), tasks=EVERY_KIND, compile=each, trainer={"accelerator": "gpu"}, **settings)
        for each in (True, False)
    )
    torch.testing.assert_close(graphed.module.state_dict(), plain.module.state_dict(), rtol=1e-3, atol=1e-4)
