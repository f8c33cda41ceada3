"""Defines `hydra/sweeper=optuna` and its samplers. YAML files would clash with Hydra's plugin of that name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from polytask.core.errors import PolytaskError

OPTUNA: dict[str, Any] = {
    "defaults": [{"sampler": "tpe"}, "_self_"],
    "direction": "maximize",  # the only one, since a higher score is always better
    "n_trials": 20,
    "n_jobs": 1,
    "storage": None,
    "study_name": None,
    "params": {},
}
SAMPLERS = {
    "tpe": {"_target_": "optuna.samplers.TPESampler", "seed": 0, "n_startup_trials": 10},
    "random": {"_target_": "optuna.samplers.RandomSampler", "seed": 0},
}


@contextmanager
def own_sweepers() -> Iterator[None]:
    """Puts these options in place of the plugin's, if that is installed, while the block runs."""
    store = ConfigStore.instance()
    outer = store.repo["hydra"]["sweeper"]
    store.repo["hydra"]["sweeper"] = outer | {"sampler": {}}
    store.store("optuna", OPTUNA, "hydra/sweeper", provider="polytask")
    for name, sampler in SAMPLERS.items():
        store.store(name, sampler, "hydra/sweeper/sampler", provider="polytask")
    try:
        yield
    finally:
        store.repo["hydra"]["sweeper"] = outer


def is_search(config: DictConfig) -> bool:
    return bool(config.hydra.runtime.choices["hydra/sweeper"] == "optuna")


def without_search(config: DictConfig) -> DictConfig:
    """Refuses a search, for a caller that trains one model and so would ignore it."""
    if is_search(config):
        raise PolytaskError(
            "search= trains many models, and this trains one. Remove it, or search with the command "
            "`polytask train -m search=ple data=table data.path=FILE` and load its best run."
        )
    return config
