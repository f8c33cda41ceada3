"""Keeps the runs of a comparison in plan.json."""

from pathlib import Path
from typing import Any, NamedTuple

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
    models: dict[str, Settings]  # the settings of each model's first seed, with the baselines first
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
        """Returns `model.name`, which differs from `model` only for an option of the user's."""
        return str(self.models[model].model["name"])

    def baseline(self, model: str) -> str:
        return LEARNERS[self.architecture(model)].baseline or next(iter(self.models))

    def may_be_named_again(self, top_level_key: str) -> bool:
        """Says whether a command that resumes needs that key, to name the plugins and the `_target_`s."""
        with_targets = {key[0] for settings in self.models.values() for key in importing_values(settings.model_dump())}
        return top_level_key in ("plugins", *with_targets) or (bool(with_targets) and top_level_key == "experiment")

    def save(self, folder: Path) -> None:
        """Replaces an earlier plan, which may have had other models or fewer seeds, and must agree in all else."""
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
            return cls(first["data"]["rules"], int(first["folds"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(path, error) from None


def stored_plan(folder: Path, given: Assignments, location: ConfigLocation) -> Plan:
    """Reads plan.json. The plugins and `_target_`s that it names are imported only if the user names them too."""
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
