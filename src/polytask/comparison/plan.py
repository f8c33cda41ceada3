"""Keeps the runs of a comparison in plan.json."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from polytask.comparison.columns import Asked
from polytask.comparison.variants import Variant
from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments
from polytask.config.composing import named_values
from polytask.config.settings import Settings
from polytask.config.stored import importing_values, require_named
from polytask.core.errors import PolytaskError
from polytask.core.files import damaged
from polytask.core.seeds import derive
from polytask.core.settings import Count, Record, as_list
from polytask.learners import LEARNERS
from polytask.run.resume import ENVIRONMENT_KEYS, differences
from polytask.store.files import read_stored, write_stored
from polytask.tables.storage.fingerprint import difference

SINGLE_TASK = "single_task"  # on loaders, the name of the baseline, whose settings each task's runs are derived from


def folder_name(name: str) -> str:
    """Makes a user's text safe for a folder, and keeps it apart from other texts even where letter case does not count."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_]{0,39}", name):
        return name
    words = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40]
    return f"{words or 'variant'}-{derive(name) % 16**6:06x}"


class Plan(Record):
    models: dict[str, Settings]  # the settings of each model's first seed, with the baselines first
    seeds: Count
    fingerprint: dict[str, Any]
    metric: str | None = None  # a ranking metric, by which the tasks that have it are judged
    metrics: Asked = ()  # those of the table
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)  # each as it was `stored`
    variant_of: dict[str, str] = Field(default_factory=dict)  # by model, for those that have one
    fingerprints: dict[str, dict[str, Any]] = Field(default_factory=dict)  # of the models with data of their own

    def folder_of(self, model: str) -> str:
        return folder_name(model) if model in self.variant_of else model

    def runs_of(self, model: str) -> dict[str, Settings]:
        """Returns its runs by their folder's name. A blend predicts all rows in folds, however large the table."""
        first = self.models[model]
        return {
            f"{self.folder_of(model)}-seed{seed}": first.model_copy(update={"seed": seed, "folds": first.fold_count})
            for seed in range(first.seed, first.seed + self.seeds)
        }

    @property
    def on_loaders(self) -> bool:
        return next(iter(self.models.values())).on_loaders

    @property
    def fullest_settings(self) -> Settings:
        """Returns those of the model that goes without the fewest of the user's settings."""
        return min(self.models.values(), key=lambda settings: len(settings.learner.replacements(settings.model_dump())))

    @property
    def common_settings(self) -> Settings:
        """Returns those of the first baseline, which no variant has changed."""
        return next(iter(self.models.values()))

    @property
    def folds(self) -> int:
        return self.fullest_settings.folds

    def architecture(self, model: str) -> str:
        """Returns `model.name`, which differs from `model` only for an option of the user's."""
        return str(self.models[model].model["name"])

    def baseline(self, model: str) -> str:
        if self.on_loaders:
            return SINGLE_TASK
        return LEARNERS[self.architecture(model)].baseline or next(iter(self.models))

    def may_be_named_again(self, top_level_key: str) -> bool:
        """Says whether a command that resumes needs that key, to name the plugins and the `_target_`s."""
        with_targets = {key[0] for settings in self.models.values() for key in importing_values(settings.model_dump())}
        return top_level_key in ("plugins", *with_targets) or (bool(with_targets) and top_level_key == "experiment")

    def save(self, folder: Path) -> None:
        """Replaces an earlier plan, which may have had other models, metrics or fewer seeds, and must agree in all else."""
        path = folder / "plan.json"
        if path.exists():
            earlier = read_stored(path)
            changes = []
            for model in self.models.keys() & earlier["models"].keys():
                changes.append(differences(earlier["models"][model], self.models[model], ENVIRONMENT_KEYS))
            changes.append(difference(earlier["fingerprint"], self.fingerprint) or "")
            for model in self.fingerprints.keys() & earlier.get("fingerprints", {}).keys():
                changes.append(difference(earlier["fingerprints"][model], self.fingerprints[model]) or "")
            if change := next(filter(None, changes), None):
                raise PolytaskError(
                    f"{folder} holds another comparison: {change}. Undo that, or choose another folder."
                )
        write_stored(path, self.model_dump(mode="json"))


class Begun(NamedTuple):
    """What a comparison that has begun in a folder keeps, whatever a later command's defaults are."""

    rules: dict[str, bool]
    folds: int

    @classmethod
    def in_folder(cls, folder: Path) -> "Begun | None":
        path = folder / "plan.json"
        if not path.exists():
            return None
        try:
            first, *_ = read_stored(path)["models"].values()
            return cls(first["data"].get("rules", {}), int(first["folds"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(path, error) from None


def read_plan(folder: Path) -> dict[str, Any]:
    if not (folder / "plan.json").exists():
        raise PolytaskError(f"There is no comparison in {folder}. Name the folder that `polytask compare` printed.")
    return read_stored(folder / "plan.json")


def stored_plan(folder: Path, given: Assignments, location: ConfigLocation, variants: Mapping[str, Variant]) -> Plan:
    """Reads plan.json. The plugins and `_target_`s that it names are imported only if the user names them too."""
    path, content = folder / "plan.json", read_plan(folder)
    common = named_values(given, location)
    try:
        for model, stored in content["models"].items():
            variant = content.get("variant_of", {}).get(model)
            named = named_values(variants[variant].over(given), location) if variant in variants else common
            if not variant and ("${" in model or ".." in model):  # it goes through Hydra, and names a folder
                raise ValueError(f"{model!r} is not a model")
            if lacking := set(stored["plugins"]) - set(as_list(named["plugins"])):
                raise PolytaskError(f"The comparison had plugins=[{','.join(sorted(lacking))}]: repeat that.")
            require_named(stored, named, path)
        return Plan.model_validate({key: value for key, value in content.items() if key != "format"})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None
