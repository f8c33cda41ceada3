"""The Hydra application: where it looks for configs, and its errors as ours.

`hydra.main` reads `sys.argv`, prints tracebacks and exits, and its argument parser fails on Python 3.14.
So the application object that it would make is made here.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from polytask.config.sweepers import own_sweepers
from polytask.core.errors import PolytaskError, first_line
from polytask.core.presets import CONF

OWN_KEYS = yaml.safe_load((CONF / "config.yaml").read_text("utf-8")).keys() - {"defaults", "hydra"}

OmegaConf.register_new_resolver("token", lambda: secrets.token_hex(2), use_cache=True, replace=True)


@dataclass(frozen=True)
class ConfigLocation:
    """Hydra's `--config-dir`, `--config-path` and `--config-name`."""

    extra_dir: Path | None = None
    primary_dir: Path = CONF
    name: str = "config"

    @classmethod
    def of(
        cls, config_dir: str | Path | None = None, config_path: str | None = None, config_name: str | None = None
    ) -> "ConfigLocation":
        return cls(_existing(config_dir), _existing(config_path) or CONF, config_name or "config")


BUILT_IN = ConfigLocation()


def _existing(folder: str | Path | None) -> Path | None:
    if folder is None:
        return None
    if not Path(folder).expanduser().is_dir():
        raise PolytaskError(f"There is no config folder {folder}. Name the folder that holds experiment/ or model/.")
    return Path(folder).expanduser().absolute()


@contextmanager
def hydra_app(location: ConfigLocation) -> Iterator[Hydra]:
    """A Hydra application that calls polytask gets its own state back afterwards."""
    search_path = create_config_search_path(str(location.primary_dir))
    for provider, folder in (("command-line", location.extra_dir), ("polytask", CONF)):
        if folder not in (None, location.primary_dir):
            search_path.prepend(provider, f"file://{folder}", anchor=SearchPathQuery(provider="schema"))
    outer_app = GlobalHydra.instance().hydra
    outer_config = HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    version.setbase("1.3")
    try:
        with config_errors(), own_sweepers():
            yield Hydra.create_main_hydra2("train", search_path)
    finally:
        GlobalHydra.instance().hydra = outer_app
        HydraConfig.instance().cfg = outer_config


@contextmanager
def config_errors(*also: type[Exception]) -> Iterator[None]:
    """Hydra's and OmegaConf's errors, and any of `also`, as one line."""
    kinds: tuple[type[Exception], ...] = (HydraException, OmegaConfBaseException, *also)
    try:
        yield
    except yaml.YAMLError as error:
        raise PolytaskError(f"Cannot read a config file: {' '.join(str(error).split())}. Mend the file.") from None
    except kinds as error:
        cause = first_line(error if str(error) else error.__cause__ or error)
        raise PolytaskError(f"Cannot compose the config: {cause}. Check that setting.") from None
