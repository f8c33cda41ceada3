"""`init=RUN_DIR`: a trained model goes on learning from new rows."""

from dataclasses import replace
from typing import Any, cast

from polytask.core.errors import PolytaskError, listing
from polytask.core.seeds import seeded
from polytask.nn.growth import Growth, load_with_more_categories
from polytask.nn.network import Network
from polytask.predictor import Predictor
from polytask.tables.dataset import TableDataset
from polytask.tables.spec import TableSpec
from polytask.trained.modules import MODULES


def with_the_models_settings(spec: TableSpec, old: Predictor) -> TableSpec:
    """Its tasks, task column and group need not be named again."""
    transform = old.transform
    if new := [task.name for task in spec.all_tasks if task.name not in {each.name for each in transform.labels}]:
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
    """The model for `data`, which may have more categories and more values of the task column."""
    with seeded(seed, "init"):
        before = cast(Network, old.module)
        network = cast(Network, MODULES.build(before.settings, data.schema.replace(groups=old.schema.groups)))
        load_with_more_categories(network, before)
        if data.schema.groups != old.schema.groups:
            if type(network) is not Network:
                raise PolytaskError("A model that was transferred cannot take new tasks with init. Transfer it again.")
            network = Growth(network, data.schema, data.train.rows).network
    return replace(old, schema=data.schema, transform=data.transform, module=network)
