"""A run that starts from a trained model, which `init` or `strategy.source` names.

A model with folds goes on fold by fold: each fold of the new run starts from the member of its own number. So on the
same table, a fold is still scored on rows that its network has never trained on.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from polytask.core.errors import PolytaskError, listing
from polytask.core.seeds import seeded
from polytask.learners.settings import AnySettings, RunSettings
from polytask.nn.growth import Growth, load_with_more_categories
from polytask.nn.network import Network
from polytask.predictor import Predictor, load
from polytask.predictor.modules.averaged import members_of
from polytask.predictor.modules.informed import uninformed
from polytask.tables.dataset import TableDataset
from polytask.tables.spec import TableSpec
from polytask.trained.modules import MODULES
from polytask.trained.modules.calibrated import uncalibrated


def with_source(settings: AnySettings) -> tuple[AnySettings, Predictor | None]:
    """Loads the network that a run starts from. The run gets its encoder, its architecture and its folds."""
    if not settings.source:
        return settings, None
    source = uncalibrated(uninformed(load(settings.source, "cpu")))
    members = [] if "blend" in source.metrics else members_of(source)
    for model in members or [source]:
        if not isinstance(model.module, Network) or model.module.members > 1:
            raise PolytaskError(
                f"The model in {settings.source} is not a single network, or the folds of one, so it cannot be "
                "trained on."
            )

    inherited: dict[str, Any] = {}
    if members and settings.is_fold:
        source = _source_of_fold(settings, source, members)
    elif members:
        _require_same_folds(settings, source, len(members))
        # Under a time split a run without folds refits by default. Folds have no need to.
        inherited |= {"folds": len(members), "refit": settings.refit and bool(settings.folds)}
        source = replace(members[0], schema=members[0].schema.replace(groups=source.schema.groups))
    stored = cast(Network, source.module).settings
    inherited |= {key: stored[key] for key in ("encoder", "model") if key in stored}
    if settings.init and settings.combine is None:
        inherited["combine"] = source.combine
    return settings.model_copy(update=inherited), source


def _require_same_folds(settings: RunSettings, source: Predictor, folds: int) -> None:
    """Refuses other folds than the source's, in which a member would be scored on rows that it has trained on."""
    reason = f"The model in {settings.source} has {folds} folds, and each goes on in the same fold"
    by, split = source.transform.split_by, settings.data["split"]
    if settings.folds not in (0, folds):
        raise PolytaskError(f"{reason}. Remove folds={settings.folds}.")
    if split["by"] != by:
        column = f" data.split.column={source.transform.split_column}" * (by != "random")
        raise PolytaskError(f"{reason}. Split the rows as it did: data.split.by={by}{column}.")
    if by == "time" and not Path(str(settings.source), "folds").is_dir():
        raise PolytaskError(
            f"{reason}. Under a time split the saved members have seen the latest rows, and the folds that give "
            "honest scores are only in its run folder. Name that folder."
        )


def _source_of_fold(settings: RunSettings, source: Predictor, members: list[Predictor]) -> Predictor:
    """Prefers the fold's own run, which also has what its strategy remembers."""
    fold = settings.data["split"]["fold"]
    folder = Path(str(settings.source), "folds", f"{'member-' * fold['member']}{fold['number']}")
    if not folder.is_dir() and (fold["member"] or source.transform.split_by != "time"):
        return members[fold["number"] - 1]
    own = load(folder, "cpu")
    return replace(own, transform=own.transform.model_copy(update={"model_folder": source.transform.model_folder}))


def with_the_models_settings(spec: TableSpec, old: Predictor) -> TableSpec:
    """Fills in the tasks, the task column and `data.group`, which `init` need not name again."""
    transform = old.transform
    known = {name for label in transform.labels for name in (label.name, label.name.removesuffix(f".{label.item}"))}
    if new := [task.name for task in spec.all_tasks if task.name not in known]:
        raise PolytaskError(
            f"init keeps the model's tasks, which lack {listing(map(repr, new), 5)}. For other tasks, use "
            "strategy=transfer with strategy.source."
        )
    inherited: dict[str, Any] = {} if spec.all_tasks else {"tasks": transform.labels}
    inherited["task_column"] = spec.task_column or transform.task_column
    if not spec.group:
        inherited |= {"group": transform.gauc_column, "top_k": old.schema.targets[0].top_k or spec.top_k}
    return spec.model_copy(update=inherited)


def grown(old: Predictor, data: TableDataset, seed: int) -> Predictor:
    """Returns the model for `data`, which may have more categories and more values of the task column."""
    with seeded(seed, "init"):
        before = cast(Network, old.module)
        network = cast(Network, MODULES.build(before.settings, data.schema.replace(groups=old.schema.groups)))
        load_with_more_categories(network, before)
        if data.schema.groups != old.schema.groups:
            if type(network) is not Network:
                raise PolytaskError("A model that was transferred cannot take new tasks with init. Transfer it again.")
            network = Growth(network, data.schema, data.train.rows).network
    return replace(old, schema=data.schema, transform=data.transform, module=network)
