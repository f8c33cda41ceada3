"""Every public name has a docstring with its arguments and an example."""

import importlib
import inspect
import re
import textwrap

import numpy as np
import pytest

from polytask import linear
from polytask.core.registry import Registry

PACKAGES = [
    "polytask",
    *(f"polytask.{name}" for name in ("tasks", "columns", "nn", "objectives", "learners", "linear", "sklearn")),
]
PUBLIC = {
    name: getattr(package, name) for package in map(importlib.import_module, PACKAGES) for name in package.__all__
}
DEFINITIONS = {name: each for name, each in PUBLIC.items() if not isinstance(each, Registry | dict)}


def example_of(definition):
    (code,) = re.findall(r"```python\n(.*?)```", inspect.getdoc(definition), re.DOTALL)[:1]
    return textwrap.dedent(code)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_it_has_an_example_and_a_function_names_its_arguments(name):
    definition = DEFINITIONS[name]
    assert "Example" in definition.__doc__
    compile(example_of(definition), name, "exec")
    if inspect.isfunction(definition):
        assert [each for each in inspect.signature(definition).parameters if f"{each}:" not in definition.__doc__] == []


@pytest.mark.parametrize("name", linear.__all__)
def test_a_linear_models_example_runs(name):
    rng = np.random.default_rng(0)
    x, task = rng.normal(size=(120, 3)), rng.choice(["north", "south", "east"], 120)
    names = {**PUBLIC, "X": x, "y": x[:, 0] + rng.normal(0, 0.3, 120), "task": task}
    given = {*names, "model", "__builtins__"}
    exec(example_of(PUBLIC[name]), names)
    assert all(isinstance(names[result], np.ndarray) for result in names.keys() - given)


@pytest.mark.parametrize("name", ["MultiTaskRegressor", "MultiTaskClassifier"])
def test_a_scikit_learn_estimators_example_runs_and_its_parameters_are_described(name):
    estimator, rng = PUBLIC[name], np.random.default_rng(0)
    x = rng.normal(size=(120, 3))
    names = {**PUBLIC, "X": x, "Y": x[:, :2] + rng.normal(0, 0.3, (120, 2))}
    exec(example_of(estimator), names)
    assert names.get("predicted", names.get("first")).shape == (120, 2)
    assert [each for each in estimator().get_params() if f"{each}:" not in estimator.__doc__] == []
