"""Which models a comparison trains, and with what settings."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from polytask.config.composing import Assignments, as_overrides, composed, values_of
from polytask.config.families import ALL_MODELS, baseline_of, is_network
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, warn
from polytask.core.files import damaged, read_json, write_json
from polytask.core.settings import Count, Names, Record
from polytask.data.dataset import Dataset
from polytask.data.storage.fingerprint import difference
from polytask.linear.grams import MOST_NUMBERS
from polytask.nn.design import Design
from polytask.run.resume import differences
from polytask.solving.base import DesignOptions
from polytask.strategies import Traits

FORMAT = 2
TREES = "lightgbm"
SMALL_TASK = 2000  # training rows, under which linear models are worth a try
FEW_TASKS = 32
NARROW = 300  # columns, past which their cross-validation is slow


class Request(Record):
    models: Names = ()
    seeds: Count = 3


class Plan(Record):
    """plan.json. Each model's settings are those of its first seed."""

    format: int = FORMAT
    models: dict[str, Settings]
    seeds: Count
    fingerprint: dict[str, Any]

    def runs_of(self, name: str) -> dict[str, Settings]:
        """By folder name."""
        seeds = range(self.models[name].seed, self.models[name].seed + self.seeds)
        return {f"{name}-seed{seed}": self.models[name].model_copy(update={"seed": seed}) for seed in seeds}

    @property
    def runs(self) -> dict[str, Settings]:
        return {key: settings for name in self.models for key, settings in self.runs_of(name).items()}

    def baseline(self, name: str) -> str:
        return baseline_of(name) or next(each for each in self.models if baseline_of(each) == each)

    def save(self, folder: Path) -> None:
        """Over an earlier plan, which may have had other models or fewer seeds, and must agree in all else."""
        if (folder / "plan.json").exists():
            earlier = read_json(folder / "plan.json", FORMAT)
            changes = [difference(earlier["fingerprint"], self.fingerprint)]
            for name in self.models.keys() & earlier["models"].keys():
                changes.append(differences(earlier["models"][name], self.models[name], free=()))
            if change := next(filter(None, changes), None):
                raise PolytaskError(
                    f"{folder} holds another comparison: {change}. Undo that, or choose another folder."
                )
        write_json(folder / "plan.json", self.model_dump(mode="json"))


def stored_plan(folder: Path, plugins: Sequence[str]) -> Plan:
    """As with a run, the plugins that a folder names are not imported."""
    if not (path := folder / "plan.json").exists():
        raise PolytaskError(f"There is no comparison in {folder}. Name the folder that `polytask compare` printed.")
    content = read_json(path, FORMAT)
    try:
        if needed := {name for each in content["models"].values() for name in each["plugins"]} - set(plugins):
            raise PolytaskError(f"The comparison had plugins=[{','.join(sorted(needed))}]: repeat that.")
        return Plan.model_validate(content)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None


def stored_fingerprint(folder: Path) -> dict[str, Any] | None:
    """Of the data, if a comparison has begun in the folder."""
    return read_json(folder / "plan.json", FORMAT).get("fingerprint") if (folder / "plan.json").exists() else None


def suitable_models(data: Dataset) -> list[str]:
    schema, tasks = data.schema, len(data.schema.tasks)
    networks = ["shared_bottom", "mmoe", "ple"] + ["esmm"] * any(target.given for target in schema.targets)
    width = Design(schema, DesignOptions().levels, []).width + schema.numeric
    linear = width <= NARROW and schema.group_count * schema.offsets[-1] * (width + 2) ** 2 <= MOST_NUMBERS
    linear &= all(target.least_squares for target in schema.targets)
    if data.shards or not linear or data.labelled.median() >= SMALL_TASK:
        return networks if tasks <= FEW_TASKS else networks[:1]
    return ["shared_ridge"] * bool(schema.groups) + ["mtrl"] + ["shared_bottom", "mmoe"] * (tasks <= FEW_TASKS)


def with_baselines(names: Sequence[str], trees: bool = True) -> list[str]:
    """Baselines first."""
    baselines = [each for name in names if (each := baseline_of(name))] or ["single_task"]
    return list(dict.fromkeys([*baselines, *names, *[TREES] * bool(trees and find_spec(TREES))]))


def settings_for(names: Sequence[str], assignments: Assignments) -> dict[str, Settings]:
    """A setting goes to every model that it makes sense for. One that suits none is refused."""
    overrides = {key: each for key, each in assignments.items() if not key.startswith("hydra")}
    values = {name: values_of(composed(as_overrides({"model": [name]} | overrides))) for name in names}
    own = {name: {"name", *ALL_MODELS.fields(name), *ALL_MODELS.common(name).model_fields} for name in names}
    known, networks, found = set().union(*own.values()), any(map(is_network, names)), {}
    for name in sorted(names, key=lambda name: baseline_of(name) in (None, name)):  # an error names the user's
        given = values[name]
        given["data"]["streaming"] = given["data"].get("streaming") if is_network(name) or not networks else None
        given["model"] = {key: each for key, each in given["model"].items() if key in own[name] or key not in known}
        if baseline_of(name) in (None, name) or (networks and not is_network(name)):
            given |= {"weighting": {"name": "fixed"}, "gradients": {"name": "sum"}}
        if networks and not is_network(name):
            given |= _for_solving(
                given, on_cluster="hydra/launcher" in assignments and "ddp" in given["trainer"].values()
            )
        found[name] = Settings.checked(given)
    if found[names[0]].strategy.get("source"):
        raise PolytaskError("strategy.source fixes the model, so there is nothing to compare. Remove it.")
    return {name: found[name] for name in names}


def _for_solving(values: Mapping[str, Any], on_cluster: bool) -> dict[str, Any]:
    strategy = {"name": "joint"} if Traits.of(values["strategy"]["name"]).needs_network else values["strategy"]
    devices = {"strategy": "auto", "num_nodes": 1, "devices": "auto" if on_cluster else 1}
    return {"strategy": strategy, "trainer": values["trainer"] | devices}


def require_comparable(data: Dataset, seeds: int) -> None:
    for target in data.schema.targets:
        if not target.has_classes and not (target.predicts_mean and len(target.main_columns) == 1):
            raise PolytaskError(
                f"A comparison judges numbers by squared error, and {target.name!r} ({target.kind}) does not predict "
                "one mean. Leave that task out, or sweep over the models with `train -m`."
            )
    for name, split in (("val", data.val), ("test", data.test)):
        if not len(split):
            raise PolytaskError(f"A comparison needs validation and test rows. Raise data.split.{name} above 0.")
    if len(data.schema.tasks) < 2:
        warn("There is one task, so nothing can be shared: this compares the models alone.")
    if seeds < 2:
        warn("One seed cannot show how much a network's result varies, so no network gets a verdict. Use seeds=3.")
