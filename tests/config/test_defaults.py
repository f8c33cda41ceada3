"""A default that both a class and its YAML file state has one value. What old files get is in store/migrate.py."""

import pytest
import yaml

from polytask.config.app import OWN_KEYS
from polytask.config.assignments import COMPONENT_GROUPS
from polytask.config.settings import COMPONENTS, Settings
from polytask.core.presets import CONF
from polytask.core.settings import Record, checked
from polytask.objectives.gradients import GradientOptions
from polytask.tables.spec import TableSpec
from polytask.training.optimizers import OptimizerOptions

COMMON = {"gradients": GradientOptions, "optimizer": OptimizerOptions}


def written(option):
    return yaml.safe_load((CONF / f"{option}.yaml").read_text("utf-8"))


@pytest.mark.parametrize("config_group", [name for name in COMPONENTS if name != "data"])
def test_an_option_states_the_defaults_of_its_component(config_group):
    for path in (CONF / config_group).glob("*.yaml"):
        stated = written(f"{config_group}/{path.stem}")
        defaults = COMPONENTS[config_group].check({"name": path.stem}, COMMON.get(config_group, Record))
        assert stated == {key: defaults[key] for key in stated}


@pytest.mark.parametrize("name", sorted({path.stem for path in (CONF / "data").glob("*.yaml")} - {"loaders"}))
def test_a_data_set_states_the_defaults_of_its_function(name):
    defaults = {key: default for key, (_, default) in COMPONENTS["data"].fields(name).items()}
    assert defaults.items() <= written(f"data/{name}").items()


def test_the_table_states_the_defaults_of_its_spec():
    stated = {key: value for key, value in written("data/table").items() if key != "name"}
    assert checked(TableSpec, stated).model_dump() == checked(TableSpec, {}).model_dump()


def test_loaders_have_no_default_but_an_empty_list_of_tasks():
    assert written("data/loaders") == {"name": "loaders", "tasks": []}


def test_the_primary_config_states_the_defaults_of_the_settings():
    fields = {key: field for key, field in Settings.model_fields.items() if key in OWN_KEYS}
    assert {key: field.default for key, field in fields.items() if not field.is_required()}.items() <= written(
        "config"
    ).items()
    assert fields.keys() == OWN_KEYS and set(COMPONENT_GROUPS) == COMPONENTS.keys()
