"""No setting is accepted and ignored: another value is refused, or it changes what the run gives.

The settings are discovered from the config, the registries and Lightning's Trainer. A new one fails here until it has
an effect, is refused, or is listed with the reason why predictions cannot show it.
"""

import dis
import inspect
import warnings
from functools import cache
from pathlib import Path
from typing import Literal, get_args, get_origin

import lightning
import pytest
import torch
from own_loaders import fitted, mlp
from support import prepared, quick_fit, shop

import polytask
from polytask import MultiTaskModule, PolytaskError, TableDataModule
from polytask.config.composing import composed, values_of
from polytask.config.settings import COMPONENTS, Settings
from polytask.config.unused import refuse_unused
from polytask.learners import LEARNERS
from polytask.learners.solved.fitter import SolvingFitter
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS
from polytask.objectives.gradients import GradientOptions
from polytask.strategies import STRATEGIES
from polytask.tables.spec import SplitSpec, TableSpec
from polytask.training.fitter import LightningFitter
from polytask.training.optimizers import OPTIMIZERS, OptimizerOptions
from polytask.training.stage import Stage
from polytask.training.trainer_keys import RESERVED

ROWS = shop(160)[["city", "income", "visits", "signup", "tags", "clicked", "bought", "spend"]]
FUNNEL = ["clicked", {"name": "bought", "given": "clicked"}]

# Other values than the defaults, where doubling a number or turning a switch does not give one.
VALUES = {
    **{"seed": 1, "monitor": "clicked.log_loss", "patience": 1, "ema": 0, "folds": 2, "refit": True},
    **{"init": "nowhere", "combine": {"clicked": 2}, "calibrate": True, "plugins": ["nowhere"]},
    "backbone": {"_target_": "torch.nn.Identity"},
    **{f"data.{key}": "nowhere.csv" for key in TableSpec.model_fields if key.endswith("path")},
    **{"data.join": [{"path": "nowhere.csv", "key": "city"}], "data.task_column": "city", "data.group": "city"},
    **{"data.drop": ["city"], "data.categorical": ["visits"], "data.roles": {"visits": "categorical"}},
    **{f"data.{key}": ["city"] for key in ("numeric", "dates", "lists", "bias", "vectors", "text")},
    **{"data.sequences": [{"column": "tags", "like": "city"}], "data.verbatim": ["nothing"], "data.image": [2, 2]},
    **{"data.missing": [3], "data.encoding": "latin-1", "data.sheet": "first", "data.csv": {"sep": ";"}},
    **{"data.min_count": 100, "data.max_categories": 1, "data.streaming": True, "data.batch_size": 8},
    **{"data.unknown_rate": 0.5, "data.tasks": ["income"], "data.targets": ["income"]},
    **{"data.split.column": "city", "data.split.seed": 1, "data.split.val": 0.3, "data.split.test": 0.3},
    **{"data.split.val_start": "1", "data.split.test_start": "1", "data.split.gap": "1"},
    **{"trainer.precision": "bf16-mixed", "trainer.max_steps": 2, "trainer.fast_dev_run": True},
    **{"trainer.limit_train_batches": 1, "trainer.gradient_clip_val": 0.01, "trainer.accumulate_grad_batches": 2},
    **{"trainer.gradient_clip_algorithm": "value", "trainer.max_time": {"seconds": 0}, "trainer.strategy": "fsdp"},
    **{f"trainer.{key}": 1 for key in ("limit_test_batches", "limit_predict_batches")},
    **{"trainer.reload_dataloaders_every_n_epochs": 1, "trainer.inference_mode": False},
    **{"trainer.enable_autolog_hparams": False, "trainer.max_epochs": 1},
}
# What predictions cannot show in a network's short run on one device, with a value to refuse for a linear model.
OF_LONGER_RUNS = {
    **{"patience": 1, "monitor": "clicked.log_loss", "trainer.min_epochs": 2, "trainer.min_steps": 2},
    **{"trainer.limit_val_batches": 1, "trainer.val_check_interval": 1, "trainer.check_val_every_n_epoch": 2},
    **{"trainer.log_every_n_steps": 1, "trainer.profiler": "simple", "trainer.detect_anomaly": True},
    **{"trainer.enable_progress_bar": False, "compile": True, "sparse_lr": 0.5, "data.cache_dir": "cache"},
}
ELSEWHERE = {
    "trainer.accelerator trainer.devices trainer.num_nodes trainer.deterministic trainer.benchmark": "tests/scale, gpu",
    "data.decimal data.date_order data.hash_buckets": "they read cells that this table lacks: tests/tables",
    "data.backbones data.rules data.split.fold": "polytask sets them",
    "data.image_columns": "it needs a backbone: tests/pretrained",
    "callbacks": "tests/training/test_callbacks_and_schedulers.py",
}


def other_value(key, annotation, default):
    if key in VALUES:
        return VALUES[key]
    if get_origin(annotation) is Literal:
        return next(option for option in get_args(annotation) if option != default)
    if isinstance(default, list | tuple):
        return [other_value(key, None, part) for part in default]
    if isinstance(default, bool):
        return not default
    if isinstance(default, int | float):
        return default * 2 if isinstance(default, int) else default / 2 or 0.3
    raise AssertionError(f"{key} is new. Give it a value in VALUES.")


def general_settings():
    """By key, the annotation and the default of all that is no component's own."""
    defaults = values_of(composed([]))
    found = {key: (None, defaults.get(key)) for key in Settings.model_fields if key not in (*COMPONENTS, "trainer")}
    for prefix, record in (("data", TableSpec), ("data.split", SplitSpec)):
        found |= {f"{prefix}.{key}": (field.annotation, field.default) for key, field in record.model_fields.items()}
    arguments = inspect.signature(lightning.Trainer).parameters
    found |= {f"trainer.{key}": (None, arguments[key].default) for key in arguments if key not in RESERVED}
    return {key: value for key, value in found.items() if key not in ("data.split", *" ".join(ELSEWHERE).split())}


def outcome(rows, **settings):
    with warnings.catch_warnings(action="ignore"):
        model = quick_fit(rows, **settings)
    reported = {key: value for key, value in model.metrics.items() if key != "train"}
    return model.predict(rows).to_json(), repr(reported)


@cache
def plain_outcome(model):
    return outcome(ROWS, targets=["clicked", "spend"], model=model)


@pytest.mark.parametrize("key", general_settings())
@pytest.mark.parametrize("model", ["shared_bottom", "ridge"])
@pytest.mark.slow(but=["shared_bottom-ema", "ridge-ema", "ridge-trainer.max_steps", "shared_bottom-data.top_k"])
def test_a_general_setting_is_refused_or_changes_the_run(model, key):
    value = OF_LONGER_RUNS[key] if key in OF_LONGER_RUNS else other_value(key, *general_settings()[key])
    is_a_limit_that_is_met = key == "trainer.max_epochs" and model not in MODELS.names()
    if is_a_limit_that_is_met or (key in OF_LONGER_RUNS and model in MODELS.names()):
        return
    try:
        found = outcome(ROWS, targets=["clicked", "spend"], model=model, **{key: value})
    except PolytaskError:
        return
    is_changed = found != plain_outcome(model)
    assert is_changed or (key == "seed" and model not in MODELS.names())


# A component's own settings, in a bare fit

BY_NAME = {  # for any component that has a setting of this name
    **{
        "hidden": [5],
        "dropout": 0.4,
        "activation": "relu",
        "expert": "cross",
        "gate": "mlp",
        "rank": 1,
        "alpha": 20.0,
        "lr": 0.5,
    },
    **{"embedding": 3, "bins": 4, "sparse": True, "frequencies": 2, "depths": {"clicked": 2}, "eta": {"bought": 3}},
    **{"lam": 7.0, "l1": 0.07, "l2": 0.07, "gamma": 0.07, "prior": 40.0, "task_lam": {"bought": 0.007}},
    **{"max_iter": 1, "max_iters": 1, "tol": 0.5, "rounds": 1, "warmup": 3, "levels": 3, "seconds": 1e-9},
    **{"leaves": 2, "points": 20, "batch": 20, "centres": 2, "max_norm": 0.01, "folds": 2, "clip": True},
    **{"wrt": "features", "backbone_lr": 0.5},
}
NOT_IN_A_SHORT_FIT = {
    ("plateau", "factor"): "no plateau comes",
    ("plateau", "patience"): "no plateau comes",
    ("aitm", "strength"): "no step is likelier than the one before",
    ("ple", "routing"): "it needs 64 values of a task column",
}
SHORT = {"mtgp": {"steps": 3}, "extra_trees": {"trees": 20}, "random_forest": {"trees": 5}, "lightgbm": {"rounds": 9}}
SHORT |= {"excess_mtl": {"warmup": 1}, "modo": {"gamma": 0.5}, "sdmgrad": {"steps": 1}}


def component_settings():
    for group in ("model", "encoder", "weighting", "gradients", "optimizer", "scheduler"):
        registry = COMPONENTS[group]
        for name in registry.names():
            if registry[name].__module__.startswith("polytask.") and name != "auto":
                yield from ((group, name, key) for key in registry.fields(name))
    yield from (("model", name, key) for name in ("ple", "ridge") for key in LEARNERS.common(name).model_fields)
    for registry, common in ((GRADIENTS, GradientOptions), (OPTIMIZERS, OptimizerOptions)):
        built_in = [name for name in registry.names() if registry[name].__module__.startswith("polytask.")]
        yield from ((registry.kind, name, key) for name in built_in for key in common.model_fields)


@cache
def default_values():
    return values_of(composed(["data=table", "trainer.max_epochs=3", "trainer.accelerator=cpu"]))


@cache
def dataset(is_image):
    if is_image:
        return prepared(ROWS[["income", "visits", "clicked", "bought"]], tasks=FUNNEL, image=[1, 2])
    return prepared(ROWS, tasks=FUNNEL)


def bare_fit(group, component):
    values = default_values() | {group: component, "data": default_values()["data"] | {"tasks": FUNNEL}}
    settings, data = Settings.checked(values), dataset(component["name"] == "conv")
    refuse_unused([settings])
    if settings.model["name"] in MODELS.names():
        learner = LightningFitter(data, settings, Path("stages"))
    else:
        learner = SolvingFitter(data, settings.learner.solve, settings.model, 0, Path("stages"))
    with warnings.catch_warnings(action="ignore"):
        model = learner.fit(Stage("joint"))
    return model.module(data.test.rows.inputs).tolist(), learner.report


@cache
def usual_component(group, name):
    chosen = values_of(composed([f"{group}={name}"]))[group] | SHORT.get(name, {})
    component = getattr(
        Settings.checked(default_values() | {group: chosen, "data": {"name": "table", "tasks": FUNNEL}}), group
    )
    return component, bare_fit(group, component)


@pytest.mark.parametrize(
    ("group", "name", "key"), [case for case in component_settings() if case[1:] not in NOT_IN_A_SHORT_FIT]
)
@pytest.mark.slow(but=["model-ple-levels", "model-ridge-lam", "optimizer-sgd-momentum"])
def test_a_components_setting_is_refused_or_changes_the_fit(group, name, key):
    component, usual = usual_component(group, name)
    annotation, _ = COMPONENTS[group].fields(name).get(key, (None, None))
    value = BY_NAME[key] if key in BY_NAME else other_value(key, annotation, component[key])
    try:
        found = bare_fit(group, component | {key: value})
    except PolytaskError:
        return
    assert found != usual


@pytest.mark.parametrize("name", ["adamw", "adam", "sgd"])
@pytest.mark.slow
def test_every_optimiser_reads_the_backbones_rate_on_loaders(name):
    fitted(backbone=(backbone := mlp()), epochs=1, optimizer={"name": name, "lr": 0.02, "backbone_lr": 1e-12})
    torch.testing.assert_close(backbone.state_dict(), mlp().state_dict())


@pytest.mark.parametrize("name", STRATEGIES.names())
def test_a_strategy_reads_all_its_settings(name):
    function = STRATEGIES[name]
    loads = (step for step in dis.get_instructions(function) if "LOAD" in step.opname and "CONST" not in step.opname)
    read = {part for step in loads for part in (step.argval if isinstance(step.argval, tuple) else [step.argval])}
    assert STRATEGIES.fields(name).keys() <= read


# Settings that depend on others, and the ways in


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"model": "lightgbm", "optimizer": {"lr": 0.5}}, "optimizer.lr"),
        ({"model": {"name": "auto", "portfolio": ["ridge"]}, "batch_size": 8}, "data.batch_size"),
        ({"model": {"name": "ridge", "lam": 1, "folds": 3}}, "model.folds"),
        ({"strategy": {"name": "alternating", "temperature": 3}}, "strategy.temperature"),
        ({"strategy": "alternating", "weighting": "famo"}, "weighting"),
        ({"strategy": {"name": "finetune", "first": "alternating"}, "gradients": "pcgrad"}, "gradients"),
        ({"targets": "spend", "gradients": "mgda"}, "gradients"),
        ({"gradients": {"wrt": "features"}}, "gradients.wrt"),
        ({"optimizer": {"backbone_lr": 0.1}}, "optimizer.backbone_lr"),
        ({"encoder": {"sparse": False}, "sparse_lr": 0.1}, "sparse_lr"),
        ({"encoder": {"bins": 8, "frequencies": 4}}, "encoder.frequencies"),
        ({"encoder": {"image": {"lr": 0.1}}}, "encoder.image.lr"),
        ({"split": {"val": 0}, "patience": 2}, "patience"),
        ({"split": {"val": 0.2}, "val_path": ROWS}, "data.split.val"),
        ({"target_path": ROWS}, "data.target_path"),
        ({"hydra": {"job": {"chdir": True}}}, "hydra.job.chdir"),
    ],
)
def test_a_setting_that_needs_another_is_refused_without_it(settings, key):
    with pytest.raises(PolytaskError, match=f"^{key} would have no effect"):
        quick_fit(ROWS, **{"targets": ["clicked", "spend"]} | settings)


@pytest.mark.slow
def test_every_way_in_refuses_what_none_of_its_runs_reads(cli):
    ROWS.to_csv("rows.csv", index=False)
    words = ["data=table", "data.path=rows.csv", "data.targets=[clicked,spend]", "logger=csv", "trainer.max_epochs=1"]
    for command in (["train", "model=ridge"], ["train", "-m", "model=ridge,pooled"], ["compare", "models=[ridge]"]):
        status, _, error = cli(*command, *words, "ema=0.5")
        assert status == 2 and "ema would have no effect" in error
    assert "For a sweep, set hydra.sweep.dir" in cli("train", "-m", *words, "hydra.run.dir=run")[2]
    with pytest.raises(PolytaskError, match="name a folder with run_dir"):
        polytask.compare(ROWS, ["clicked", "spend"], **{"hydra.run.dir": "run"})
    with pytest.raises(PolytaskError, match="acts on shared parameters"):
        polytask.compare(ROWS, ["clicked", "spend"], models=["single_task"], gradients="pcgrad")
    with pytest.raises(PolytaskError, match="encoder.bins is not a setting of the data"):
        TableDataModule(ROWS, "spend", encoder={"bins": 4})
    with pytest.raises(PolytaskError, match="there is only one"):
        MultiTaskModule.from_data(TableDataModule(ROWS, "spend"), weighting="famo")


@pytest.mark.slow
def test_a_sweep_takes_what_one_of_its_jobs_reads_and_each_job_repeats_and_resumes(cli):
    ROWS.to_csv("rows.csv", index=False)
    words = ["data=table", "data.path=rows.csv", "data.targets=[clicked,spend]", "logger=csv", "trainer.max_epochs=1"]
    assert (
        cli("train", "-m", "model=ridge,shared_bottom", "optimizer=sgd", "ema=0", *words, "hydra.sweep.dir=all")[0] == 0
    )
    again = polytask.fit(config="all/0/run.json", verbose=False)
    assert again.metrics["test"] == polytask.fit(resume="all/0", verbose=False).metrics["test"]


def test_a_run_from_a_model_is_refused_another_network():
    model = {"name": "mmoe", "experts": 3}
    quick_fit(ROWS, ["clicked", "spend"], epochs=1, model=model, run_dir="first")
    quick_fit(ROWS, epochs=1, model=model, init="first")
    with pytest.raises(PolytaskError, match="which has model.experts=3"):
        quick_fit(ROWS, model=model | {"experts": 5}, init="first")
