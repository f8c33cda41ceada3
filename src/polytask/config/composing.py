"""Composing `conf/` with a user's file, command line or Python arguments."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from polytask.config.names import as_typed
from polytask.config.overrides import Typed, alternatives, render, unpacked
from polytask.config.settings import COMPONENTS, Settings
from polytask.core.errors import PolytaskError, first_line, suggest
from polytask.core.presets import CONF
from polytask.core.registry import import_plugins
from polytask.core.settings import as_list

GROUPS = (*COMPONENTS, "trainer", "experiment", "search")

Assignments = dict[str, list[Any]]  # key: the values that it takes, more than one in a sweep


def typed(arguments: Sequence[str]) -> Assignments:
    """`key=value` words from a command line. Hydra's `+` is allowed and not needed."""
    assignments: Assignments = {}
    for argument in arguments:
        key, equals, value = argument.lstrip("+").partition("=")
        if not equals or not re.fullmatch(r"[A-Za-z_][\w./@-]*", key, re.ASCII):
            raise PolytaskError(
                f"Cannot read {argument!r}: settings look like model=ple. Quote one that has spaces, and keep "
                "column names in values: 'weighting.eta={my task: 2}'."
            )
        assignments[key] = alternatives(value)
    return assignments


def nested(settings: Mapping[str, Any], prefix: str = "") -> Assignments:
    """A YAML file's or `fit`'s settings. A group is its option's name, or a mapping that may have `name`."""
    assignments: Assignments = {}
    for key, value in settings.items():
        if not prefix and key in GROUPS and isinstance(value, Mapping):
            assignments |= {key: [value["name"]]} if "name" in value else {}
            assignments |= nested({name: item for name, item in value.items() if name != "name"}, f"{key}.")
        elif isinstance(value, Mapping) and f"{prefix}{key}".startswith("hydra"):
            assignments |= nested(value, f"{prefix}{key}.")
        else:
            assignments[f"{prefix}{key}"] = [value]
    return assignments


def text_of(value: Any) -> str:
    return value.text if isinstance(value, Typed) else str(value)


def as_overrides(assignments: Assignments) -> list[str]:
    """Hydra overrides, with a `config=` file's settings under the others. Imports the plugins."""
    assignments = with_file(assignments)
    if "search" in assignments and not find_spec("optuna"):
        raise PolytaskError('search= needs the search extra. In a checkout: pip install ".[search]"')
    import_plugins(text_of(name) for value in assignments.get("plugins", ()) for name in as_list(value))
    overrides = []
    for key, values in assignments.items():
        if key in GROUPS or "/" in key:
            names = [text_of(value) for value in values]
            for name in names if key in (*GROUPS, "hydra/launcher") else ():
                _require_option(key, name)
            overrides.append(f"{key}={','.join(names)}")
        else:
            rendered = ",".join(render(as_typed(key, value)) for value in values)
            overrides.append(f"{'' if key.startswith('hydra.') else '++'}{key}={rendered}")
    return overrides


def with_file(assignments: Assignments) -> Assignments:
    assignments = dict(assignments)
    if "config" not in assignments:
        return assignments
    path = Path(",".join(map(text_of, assignments.pop("config")))).expanduser()
    try:
        content = OmegaConf.to_container(OmegaConf.load(path))
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise PolytaskError(f"Cannot read config={path}: {' '.join(str(error).split())}. Mend the file.") from None
    if not isinstance(content, dict):
        raise PolytaskError(f"config={path} must hold settings, such as `model: ple`, not a list.")
    from_file = nested({str(key): value for key, value in content.items()})
    if "data" not in from_file and {"data.path", "data.tasks"} & from_file.keys():
        from_file["data"] = ["table"]
    for group in COMPONENTS.keys() & from_file.keys() & assignments.keys():
        if list(map(text_of, assignments[group])) != from_file[group]:  # the file's settings were for another one
            from_file = {key: values for key, values in from_file.items() if not key.startswith(f"{group}.")}
    return {key: values for key, values in from_file.items() if key not in assignments} | assignments


def _require_option(group: str, name: str) -> None:
    """A component that has no YAML, such as a plugin's, gets a config that holds just its name."""
    files = [path.stem for path in sorted((CONF / group).glob("*.yaml"))]
    registered = COMPONENTS[group].names() if group in COMPONENTS else []
    if group == "hydra/launcher":  # and those of Hydra's plugins
        Plugins.instance()
        files += [Path(each).stem for each in ConfigStore.instance().list(group)]
    if name in registered and name not in files:
        ConfigStore.instance().store(name=name, group=group, node={"name": name})
    elif name not in files and not name.startswith(("glob(", "choice(")):
        raise PolytaskError(f"Unknown {group} {name!r}. {suggest(name, files + registered)}")


@contextmanager
def config_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise PolytaskError(
            f"Cannot compose the config: {first_line(error if str(error) else error.__cause__ or error)}. Check that setting."
        ) from None


def composed(overrides: Sequence[str]) -> DictConfig:
    """The config with its `hydra` node. A Hydra app that calls this keeps its own state."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with config_errors(), initialize_config_dir(str(CONF), version_base="1.3"):
            return compose("config", list(overrides), return_hydra_config=True)
    finally:
        GlobalHydra.instance().hydra = outer


def values_of(config: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    with config_errors():
        return unpacked(OmegaConf.to_container(own, resolve=True))


def settings_of(config: DictConfig) -> Settings:
    return Settings.checked(values_of(config))
