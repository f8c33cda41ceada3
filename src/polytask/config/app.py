"""Sets Hydra up: where it looks for configs, and its errors as ours.

`hydra.main` is of no use here. It reads `sys.argv`, prints tracebacks and exits, and its parser fails on Python 3.14.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import yaml
from hydra import initialize_config_dir
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from polytask.config.sweepers import own_sweepers
from polytask.core.errors import PolytaskError, first_line
from polytask.core.presets import CONF

OWN_KEYS = yaml.safe_load((CONF / "config.yaml").read_text("utf-8")).keys() - {"defaults", "hydra"}

OmegaConf.register_new_resolver("token", lambda: secrets.token_hex(2), use_cache=True, replace=True)


@dataclass(frozen=True)
class ConfigLocation:
    """Holds Hydra's `--config-dir`, `--config-path` and `--config-name`."""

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


class FurtherFolders(SearchPathPlugin):
    """Adds folders to the search path while `hydra_app` starts Hydra, and leaves other applications alone."""

    folders: ClassVar[dict[str, Path]] = {}  # by the provider that `--info searchpath` shows

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for provider, folder in self.folders.items():
            search_path.append(provider, f"file://{folder}")


@contextmanager
def hydra_app(location: ConfigLocation) -> Iterator[Any]:
    """Starts Hydra and yields its application. A Hydra application that calls polytask gets its state back afterwards."""
    outer_app = GlobalHydra.instance().hydra
    outer_config = HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    Plugins.instance().register(FurtherFolders)
    for provider, folder in (("command-line", location.extra_dir), ("polytask", CONF)):
        if folder and folder != location.primary_dir:
            FurtherFolders.folders[provider] = folder
    try:
        with config_errors(), own_sweepers():
            initialize_config_dir(str(location.primary_dir), "train", version_base="1.3")
            FurtherFolders.folders.clear()
            yield GlobalHydra.instance().hydra
    finally:
        FurtherFolders.folders.clear()
        GlobalHydra.instance().hydra = outer_app
        HydraConfig.instance().cfg = outer_config


@contextmanager
def config_errors(*also: type[Exception]) -> Iterator[None]:
    """Turns Hydra's and OmegaConf's errors, and any of `also`, into one line."""
    kinds: tuple[type[Exception], ...] = (HydraException, OmegaConfBaseException, *also)
    try:
        yield
    except yaml.YAMLError as error:
        raise PolytaskError(f"Cannot read a config file: {' '.join(str(error).split())}. Mend the file.") from None
    except kinds as error:
        cause = first_line(error if str(error) else error.__cause__ or error)
        raise PolytaskError(f"Cannot compose the config: {cause}. Check that setting.") from None
