"""plan.json: the runs of a comparison."""

from pathlib import Path
from typing import Any

from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments
from polytask.config.composing import named_values
from polytask.config.settings import Settings
from polytask.config.stored import importing_values, require_named
from polytask.core.errors import PolytaskError
from polytask.core.files import damaged
from polytask.core.settings import Count, Record, as_list
from polytask.learners import LEARNERS
from polytask.run.resume import ENVIRONMENT_KEYS, differences
from polytask.store.files import read_stored, write_stored
from polytask.tables.storage.fingerprint import difference


class Plan(Record):
    models: dict[str, Settings]  # the settings of settings model's first seed, with the baselines first
    seeds: Count
    fingerprint: dict[str, Any]
    metric: str | None = None  # a ranking metric, by which the tasks that have it are judged

    def runs_of(self, model: str) -> dict[str, Settings]:
        """Returns its runs by their folder's name. A blend predicts all rows in folds, however large the table."""
        first = self.models[model]
        return {
            f"{model}-seed{seed}": first.model_copy(update={"seed": seed, "folds": first.fold_count})
            for seed in range(first.seed, first.seed + self.seeds)
        }

    @property
    def runs(self) -> dict[str, Settings]:
        return {folder: settings for model in self.models for folder, settings in self.runs_of(model).items()}

    @property
    def fullest_settings(self) -> Settings:
        """Returns those of the model that goes without the fewest of the user's settings."""
        return min(self.models.values(), key=lambda settings: len(settings.learner.replacements(settings.model_dump())))

    @property
    def folds(self) -> int:
        return self.fullest_settings.folds

    def architecture(self, model: str) -> str:
        """The same name, unless `model` is an option of the user's."""
        return str(self.models[model].model["name"])

    def baseline(self, model: str) -> str:
        return LEARNERS[self.architecture(model)].baseline or next(iter(self.models))

    def may_be_named_again(self, top_level_key: str) -> bool:
        """Whether a command that resumes needs that key, to name the plugins and the `_target_`s."""
        with_targets = {key[0] for settings in self.models.values() for key in importing_values(settings.model_dump())}
        return top_level_key in ("plugins", *with_targets) or (bool(with_targets) and top_level_key == "experiment")

    def save(self, folder: Path) -> None:
        """Over an earlier plan, which may have had other models or fewer seeds, and must agree in all else."""
        path = folder / "plan.json"
        if path.exists():
            earlier = read_stored(path)
            changes = []
            for model in self.models.keys() & earlier["models"].keys():
                changes.append(differences(earlier["models"][model], self.models[model], ENVIRONMENT_KEYS))
            changes.append(difference(earlier["fingerprint"], self.fingerprint) or "")
            if change := next(filter(None, changes), None):
                raise PolytaskError(
                    f"{folder} holds another comparison: {change}. Undo that, or choose another folder."
                )
        write_stored(path, self.model_dump(mode="json"))


def with_stored_rules(folder: Path, settings: Settings) -> Settings:
    """A comparison that has begun in the folder goes on under its own rules."""
    path = folder / "plan.json"
    earlier = list(read_stored(path)["models"].values()) if path.exists() else []
    return settings.with_rules(earlier[0]["data"]["rules"]) if earlier else settings


def stored_plan(folder: Path, given: Assignments, location: ConfigLocation) -> Plan:
    """As with a run, the plugins and `_target_`s that a folder names are imported only if the user names them too."""
    path = folder / "plan.json"
    if not path.exists():
        raise PolytaskError(f"There is no comparison in {folder}. Name the folder that `polytask compare` printed.")
    content, named = read_stored(path), named_values(given, location)
    try:
        for model, stored in content["models"].items():
            if "${" in model or ".." in model:  # it goes through Hydra, and names a folder
                raise ValueError(f"{model!r} is not a model")
            if lacking := set(stored["plugins"]) - set(as_list(named["plugins"])):
                raise PolytaskError(f"The comparison had plugins=[{','.join(sorted(lacking))}]: repeat that.")
            require_named(stored, named, path)
        return Plan.model_validate({key: value for key, value in content.items() if key != "format"})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None


def stored_folds(folder: Path) -> int | None:
    """If a comparison has begun in the folder."""
    path = folder / "plan.json"
    if not path.exists():
        return None
    try:
        return max(int(settings.get("folds", 0)) for settings in read_stored(path)["models"].values())
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None


def stored_fingerprint(folder: Path) -> dict[str, Any] | None:
    """Of the data, if a comparison has begun in the folder."""
    path = folder / "plan.json"
    return read_stored(path).get("fingerprint") if path.exists() else None
