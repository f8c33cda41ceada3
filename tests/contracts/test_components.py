"""What every registered component and every YAML must do. A new one is picked up unasked."""

from itertools import cycle

import numpy as np
import pytest
import torch
import yaml
from support import (
    EVERY_KIND,
    FUNNEL,
    MIXED,
    assert_export_matches,
    binary_tasks,
    network_for,
    quick_fit,
    random_rows,
    shop,
)

import polytask
from polytask.config.composing import composed, settings_of
from polytask.config.settings import COMPONENTS
from polytask.core.presets import CONF
from polytask.core.settings import Record
from polytask.nn import ENCODERS, EXPERTS, GATES, MODELS
from polytask.objectives import WEIGHTINGS, TaskLosses
from polytask.objectives.jacobians import jacobian
from polytask.objectives.losses import CellLosses


def built_in(registry):
    return [name for name in registry.names() if registry[name].__module__.startswith("polytask.")]


YAMLS = sorted(f"{path.parent.relative_to(CONF)}={path.stem}" for path in CONF.glob("*/**/*.yaml"))
EVERY = [(group, name) for group, registry in COMPONENTS.items() for name in built_in(registry)]
TASK_SETS = {"one": binary_tasks(1), "many": binary_tasks(12), "mixed": MIXED, "funnel": (*MIXED, *FUNNEL)}
CLASSES, POOL = ["clicked", "tier"], shop(300, 1)
NEEDS = {  # what a component needs beyond a table and tasks of every kind: other settings, and its own
    "lspc": ({"tasks": CLASSES}, {}),
    "mtgp": ({}, {"steps": 20, "batch": 200}),
    "ensemble": ({}, {"members": 2}),
    "bagging": ({}, {"members": 2}),
    "adaboost": ({"tasks": CLASSES}, {"members": 3, "epochs": 6}),
    "self_training": ({"unlabelled_path": POOL}, {"rounds": 1}),
    "co_training": ({"unlabelled_path": POOL}, {"rounds": 1}),
    "domain_adaptation": ({"target_path": POOL}, {"epochs": 2}),
    "sgd": ({"epochs": 24, "batch_size": 32}, {}),  # SiLU halves small gradients in each layer, which only Adam undoes
}
TESTED_APART = {"conv", "transfer", "maml", "learned_optimizer"}  # they need images, a source or many tasks
ONE_OF_EACH = [f"model-{name}" for name in ("ple", "mmoe", "cls", "esmm", "cross_stitch", "mjlgp", "random_forest")]
ONE_OF_EACH += [
    "weighting-gradnorm",
    "gradients-pcgrad",
    "strategy-bagging",
    "strategy-co_training",
    "strategy-pretrain",
]
ORDERS = ["alternating", "finetune", "ewc"]
EXPERT_MODELS = [name for name in built_in(MODELS) if "expert" in MODELS.fields(name)]
EXPORTED = [{"name": name} for name in built_in(MODELS)] + [
    {"name": "cgc", kind: name} for kind, parts in (("expert", EXPERTS), ("gate", GATES)) for name in built_in(parts)
]


@pytest.mark.parametrize("choice", YAMLS)
def test_every_yaml_composes_without_a_dead_key(choice):
    group, name = choice.split("=")
    needs = [
        "++data.tasks=[a,{name:b,given:a}]",
        "++data.task_column=t",
        *["strategy.source=run"] * (name == "transfer"),
    ]
    if choice == "data=loaders":
        needs = ["data.tasks=[{name:a,kind:binary}]"]
    settings = settings_of(composed([choice, *needs]))
    assert group not in COMPONENTS or getattr(settings, group)["name"] == name


@pytest.mark.parametrize(("group", "name"), EVERY)
def test_every_component_has_a_docstring_and_a_yaml_with_its_defaults(group, name):
    registry = COMPONENTS[group]
    written = yaml.safe_load((CONF / group / f"{name}.yaml").read_text())
    assert registry[name].__doc__
    assert written.keys() >= registry.fields(name).keys()
    if group != "data":
        common = registry.common(name) if group == "model" else Record
        defaults = registry.check({"name": name}, common)
        # A class's default is what a stored run without the key gets. Only these are newer in the files.
        newer = {"hidden": None, "dropout": None, "smooth": True, "frequencies": None}
        own = [key for key in defaults if key not in common.model_fields and (key, written[key]) not in newer.items()]
        assert [written[key] for key in own] == [defaults[key] for key in own]


@pytest.mark.parametrize("tasks", TASK_SETS)
@pytest.mark.parametrize("name", built_in(MODELS))
def test_every_model_takes_any_tasks_and_treats_rows_one_by_one(name, tasks):
    schema, rows = random_rows(TASK_SETS[tasks])
    network = network_for(schema, rows, name)
    outputs = network(rows.inputs)
    assert outputs.shape == (schema.offsets[-1], 16)
    sum(network.take_penalties(), CellLosses(schema)(outputs, rows).sum()).backward()
    for key, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), key  # DDP needs them all
        assert key not in network.owners or len(parameter) % len(network.owners[key]) == 0, key
    assert network(rows.inputs.take(slice(1))).isfinite().all()
    network.eval()
    torch.testing.assert_close(network(rows.inputs.take(slice(3, 4))), network(rows.inputs)[:, 3:4])


@pytest.mark.parametrize("name", built_in(MODELS))
def test_joining_the_first_layers_changes_nothing(name):
    schema, rows = random_rows(MIXED)
    network = network_for(schema, rows, name).eval()
    apart = network.heads(network.architecture(network.encoder(rows.inputs)), rows.inputs.group)
    results = [
        (y, torch.autograd.grad(y.sum(), list(network.parameters()), materialize_grads=True))
        for y in (network(rows.inputs), apart)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", EXPERT_MODELS)
def test_mixing_term_by_term_changes_nothing(name, monkeypatch):
    schema, rows = random_rows(MIXED)
    network, results = network_for(schema, rows, name), []
    for threshold in (0, 10**9):
        monkeypatch.setattr("polytask.nn.mixture.LARGE_TERM", threshold)
        torch.manual_seed(0)
        outputs = network(rows.inputs)
        results.append((outputs, jacobian(list(outputs.sum(1)), list(network.parameters()))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("gate", built_in(GATES))
@pytest.mark.parametrize("expert", built_in(EXPERTS))
@pytest.mark.parametrize("name", EXPERT_MODELS)
def test_every_expert_and_gate_works_in_every_expert_model(name, expert, gate):
    schema, rows = random_rows(MIXED)
    network = network_for(schema, rows, name, expert=expert, gate=gate, dropout=0.1, gate_dropout=0.1)
    sum(network.take_penalties(), network(rows.inputs).sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert any(isinstance(module, EXPERTS[expert]) for module in network.modules())
    assert any(isinstance(module, GATES[gate]) for module in network.modules())
    for _, use in network.gate_use().values():
        torch.testing.assert_close(use.sum(1), torch.ones(len(use)))


@pytest.mark.parametrize("name", built_in(ENCODERS))
def test_every_encoder_makes_independent_copies(name):
    schema, rows = random_rows(MIXED)
    schema = schema.model_copy(update={"image": (1, 3)})
    encoder = ENCODERS.build({"name": name, **ENCODERS[name].sized_for(schema, 10_000)}, schema, 3)
    encoder.prepare(rows.inputs)
    encoded = encoder(rows.inputs)
    assert encoded.shape == (3, encoder.width, 16)
    encoded[1].sum().backward()
    assert not any(parameter.grad.reshape(3, -1)[[0, 2]].any() for parameter in encoder.parameters())


@pytest.mark.parametrize("name", built_in(WEIGHTINGS))
def test_an_absent_task_adds_nothing_under_any_weighting(name):
    weighting = WEIGHTINGS[name](MIXED)
    for parameter in weighting.parameters():
        parameter.data += 0.3
    values = torch.tensor([0.5, 0.0, 2.0], requires_grad=True)
    terms = weighting(TaskLosses(values, torch.tensor([True, False, True]), lambda: values.detach()))
    terms.sum().backward()
    assert terms[1] == 0 and terms.isfinite().all() and values.grad.isfinite().all() and (values.grad[::2] > 0).all()
    assert all(parameter.grad is None or parameter.grad[1] == 0 for parameter in weighting.parameters())


@pytest.mark.parametrize(
    ("group", "name"), [each for each in EVERY if each[0] not in ("data", "logger") and each[1] not in TESTED_APART]
)
@pytest.mark.slow(but=ONE_OF_EACH)
def test_every_component_learns_saves_and_loads(group, name):
    frame = shop()
    frame.loc[::5, "spend"] = np.nan
    others, own = NEEDS.get(name, ({}, {}))
    of_networks = {"batch_size": 70, "optimizer": {"lr": 0.01}} if group != "model" or name in MODELS.names() else {}
    settings = {"tasks": EVERY_KIND, "epochs": 6} | of_networks | others
    tasks, settings[group] = settings["tasks"], {"name": name, **own}
    model = quick_fit(frame.drop(columns=[] if "spend" in tasks else "spend"), **settings)
    val = model.metrics["val"]
    assert val["clicked"]["auc"] > 0.7
    if name != "pooled":  # one set of coefficients cannot serve labels that differ
        assert val["tier"]["auc"] > 0.7 and ("spend" not in tasks or val["spend"]["r2"] > 0.4)
    model.save("saved")
    assert polytask.load("saved").predict(frame).equals(model.predict(frame))


@pytest.mark.parametrize("strategy", ORDERS)
@pytest.mark.slow
def test_every_order_of_training_composes_with_models_and_weightings_on_a_file_per_task(strategy):
    """Between them, the strategies meet every model and every weighting."""
    shop(400).drop(columns=["spend", "tier"]).to_csv("clicks.csv", index=False)
    shop(300, 1).drop(columns=["clicked", "bought", "tier", "tags"]).to_csv("sales.csv", index=False)
    tasks = [{"name": "spend", "path": "sales.csv"}, {"name": "clicked", "path": "clicks.csv"}]
    tasks.append({"name": "bought", "given": "clicked", "path": "clicks.csv"})
    turn = ORDERS.index(strategy)
    for model, weighting in list(zip(built_in(MODELS), cycle(built_in(WEIGHTINGS))))[turn::3]:
        if strategy in ("alternating", "ewc") and WEIGHTINGS[weighting].compares_tasks:  # a step has one task
            weighting = "fixed"
        settings = {"strategy": strategy, "model": model, "weighting": weighting, "optimizer": {"lr": 0.01}}
        scores = quick_fit(None, tasks=tasks, epochs=6, **settings).evaluate(shop(400, 2))["tasks"]
        assert scores["spend"]["r2"] > 0.3 and scores["clicked"]["auc"] > 0.7, settings


@pytest.mark.parametrize("model", EXPORTED, ids=lambda model: "-".join(model.values()))
@pytest.mark.slow
def test_every_model_expert_and_gate_exports(model):
    assert_export_matches(quick_fit(shop(100), tasks=EVERY_KIND, epochs=1, model=model), shop(9, 1))
