"""Takes a run on a user's own backbone and loaders from top to bottom."""

import pickle
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import cloudpickle
import numpy as np
import pyarrow.compute as pc
import torch
from torch import distributed

from polytask.config.loaders import objects_of
from polytask.config.settings import Settings
from polytask.core.devices import CPU, device_named, device_title
from polytask.core.errors import PolytaskError, first_line, suggest
from polytask.core.files import atomic
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import RankInfo
from polytask.core.scratch import scratch_folder
from polytask.core.seeds import derive, seeded
from polytask.learners.base import training_summary_of
from polytask.lightning_api.keys import JOINT
from polytask.lightning_api.module import MultiTaskModule
from polytask.loaders.building import network_for, shares_in_stages
from polytask.loaders.data import SPLITS, LoaderData
from polytask.loaders.feeds import HeldOutLoader
from polytask.loaders.fitter import LoaderFitter, Snapshot
from polytask.loaders.layout import Layout
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.own_modules import (
    TRAINED_HEADS,
    built_backbone,
    start_training,
    tasks_for,
    unscaled_where_bounded,
)
from polytask.loaders.scoring import Scorer, scorer_of
from polytask.loaders.tasks import require_objects, stated_tasks
from polytask.metrics.scores import Scores
from polytask.metrics.values import SCORE
from polytask.predictor.backbone import BackbonePredictor, load_into, write_network
from polytask.predictor.columns import label_columns, prediction_columns
from polytask.report.run import RunReport
from polytask.run.display import show_loaders, show_start
from polytask.run.job import Order
from polytask.run.reporting import warning_on_failure
from polytask.run.scoring import split_metrics, write_predictions
from polytask.run.state import Run, on_all_ranks
from polytask.run.world import World, launched_world, world_for
from polytask.store.files import read_stored
from polytask.strategies import STRATEGIES, Traits
from polytask.training.distributed.devices import device_for
from polytask.training.trainer import torch_settings


def train(run: Run) -> BackbonePredictor:
    """Builds the network, trains it, saves its weights, loads them back, scores those, and writes the report."""
    order, settings, path = run.order, run.order.settings, run.folder.path

    # Find the ranks. Those that polytask starts get the objects that Python was given, before those are changed.
    world = run.training.enter_context(world_for(settings.trainer))
    if world:
        sent = _pickled(run.frames, run.training) if run.frames and not launched_world() else None
        world.put("job", order.model_copy(update={"prepared": sent}).model_dump(mode="json"))
    rank = world.rank_info if world else RankInfo()
    device = device_for(settings.trainer, rank)

    # Read the first batches, and build the network for them.
    data, network = data_and_network(order, run.frames, device)
    run.folder.start(fingerprint_of(data, network))
    show_loaders(run.console, data, network)

    # Train.
    run.start_logging()
    show_start(run.console, device_title(device), rank.ranks, None)
    fitter = _fitter(
        order, data, network, run.interrupts, tracker=run.tracker, console=run.console, callbacks=run.callbacks
    )
    _fit(fitter, world, run.training)

    # Save the weights and load them back, so that the scores are those of what a user will load.
    write_network(path / "model", network)
    load_into(network, path / "model")

    # Score.
    scores, intervals = {}, {}
    for split, feeds in (("val", data.val), ("test", data.test)):
        scorer = scorer_of(network, chain.from_iterable(HeldOutLoader(feeds)))
        scores[split] = scorer.scores()
        intervals[split] = scorer.intervals(scores[split])
        _write_predictions(path, split, scorer)
    metrics = split_metrics(scores, intervals) | {
        "train": training_summary_of(network, fitter.results),
        **fitter.report,
    }
    run.record_scores(metrics, scores)

    # Report.
    if run.has_report:
        with warning_on_failure("report.html"):
            RunReport(path).write()
    return BackbonePredictor(network, metrics)


def train_as_worker(
    order: Order, world: World, interrupts: Interrupts, frames: Mapping[str, Any] | None
) -> BackbonePredictor:
    """Does the share of a rank other than 0."""
    if order.prepared:
        search_path, pickled = pickle.loads(order.prepared.read_bytes())  # which rank 0 has just written
        sys.path[:] = search_path
        frames = pickle.loads(pickled)
    data, network = data_and_network(order, frames or {}, device_for(order.settings.trainer, world.rank_info))
    with ExitStack() as cleanup:
        _fit(_fitter(order, data, network, interrupts), world, cleanup)
    return BackbonePredictor(network.eval())


def finished_model(run: Run, check_data: bool) -> BackbonePredictor:
    settings = run.order.settings
    data, network = data_and_network(run.order, run.frames, CPU)
    if check_data:
        run.folder.require_same_data(fingerprint_of(data, network))
    load_into(network, run.folder.path / "model")
    return BackbonePredictor(
        network.to(device_named(settings.scoring_device)), read_stored(run.folder.path / "metrics.json")
    )


def _pickled(objects: Mapping[str, Any], cleanup: ExitStack) -> Path:
    """Writes the objects to a file that only this user can read, for as long as the training lasts."""
    try:
        content = pickle.dumps((sys.path, cloudpickle.dumps(dict(objects))))
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise PolytaskError(
            f"The loaders or the backbone cannot be sent to the other ranks: {first_line(error)}. "
            "Start the script with torchrun, or name them by _target_."
        ) from None
    path = cleanup.enter_context(scratch_folder()) / "objects"
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    return path


def data_and_network(
    order: Order, given: Mapping[str, Any], device: torch.device
) -> tuple[LoaderData, BackboneNetwork]:
    """Reads the first batches, builds the network for them, and tries it on a batch of every loader."""
    settings = order.settings
    objects = objects_of(settings, given)
    backbone = built_backbone(objects["backbone"], settings.seed)
    tasks = stated_tasks(tasks_for(objects["backbone"], objects["tasks"]))
    require_objects(tasks)
    data = LoaderData.of(objects["loaders"], tasks, order.targets, settings.trainer)
    needing = [f"strategy={settings.strategy['name']}"] * Traits.of(settings.strategy["name"]).needs_validation
    if not data.val and (needing := needing + ["patience"] * bool(settings.patience)):
        raise PolytaskError(f'{needing[0]} needs a validation loader. Give one: {{"train": ..., "val": loader}}.')
    for module in (backbone, *(task.head for task in data.tasks if task.has_own_head)):
        start_training(module.to(device))
    examples = [part.to(device) for part in data.examples]
    with seeded(settings.seed, JOINT.name):
        layout = Layout.of_parts(backbone, data.tasks, examples, shares_in_stages(backbone, settings.model))
        data = replace(data, tasks=unscaled_where_bounded(backbone, tasks, data.tasks, examples))
        network = network_for(backbone, data.tasks, layout, settings).to(device)
    first_held_out = (next(feed.parts(0)) for feed in (*data.val, *data.test))
    rehearsed = scorer_of(network, [*examples, *first_held_out]).scores()  # so that a wrong shape shows before training
    _require_monitored(settings, rehearsed)
    return data, network


def _require_monitored(settings: Settings, scores: Scores) -> None:
    scope, _, metric = settings.monitor.rpartition(".")
    known = [name for task, own in scores.tasks.items() if scope not in scores.tasks or scope == task for name in own]
    if metric not in (*known, SCORE):
        raise PolytaskError(f"Unknown monitor {settings.monitor!r}. {suggest(metric, set(known) - {'rows'})}")


def fingerprint_of(data: LoaderData, network: BackboneNetwork) -> dict[str, Any]:
    """Describes what must stay the same for a run to resume. The batches themselves may be drawn at random."""
    rows = {split: sum(feed.rows for feed in getattr(data, split)) for split in SPLITS}
    shapes = [(name, list(tensor.shape)) for name, tensor in network.state_dict().items()]
    layers = derive(repr(shapes), *(type(layer).__name__ for layer in network.modules()))
    return {"rows": rows, "streamed": False, "columns": {}, "labels": data.label_digests(), "network": layers}


def _fitter(
    order: Order, data: LoaderData, network: BackboneNetwork, interrupts: Interrupts, **of_rank_zero: Any
) -> LoaderFitter:
    return LoaderFitter(
        data=data,
        network=network,
        settings=order.settings,
        folder=order.path / "stages",
        interrupts=interrupts,
        resume=order.resume,
        module_class=MultiTaskModule,
        **of_rank_zero,
    )


def _fit(fitter: LoaderFitter, world: World | None, cleanup: ExitStack) -> None:
    """Runs the strategy from rank 0's weights, and leaves its result in the network."""
    settings = cast(Settings, fitter.settings)
    TRAINED_HEADS.update(fitter.network.own_heads.values())
    with torch_settings(settings.trainer), on_all_ranks(world, settings, cleanup):
        for tensor in fitter.network.state_dict().values() if world else ():
            distributed.broadcast(tensor, 0)
        cast(Snapshot, STRATEGIES.build(settings.strategy, fitter)).loaded()


def _write_predictions(folder: Path, split: str, scorer: Scorer) -> None:
    """Writes those of the tasks with one label a row, in the loaders' order. Other tasks' would be too large."""
    schema, held_out = scorer.predicted()
    if any(target.label_shape for target in schema.targets):
        return
    predicted = prediction_columns(schema, held_out.predictions, {}, {})
    columns = {"_row": held_out.split.ids} | dict(zip(predicted.column_names, predicted.columns, strict=True))
    for target, start in zip(
        schema.targets, schema.offsets, strict=False
    ):  # a batch without the task has no class either
        if target.name in columns:
            columns[target.name] = pc.if_else(np.isnan(held_out.predictions[:, start]), None, columns[target.name])
    labels = label_columns(schema, held_out.split.values)
    write_predictions(folder, split, columns | dict(zip(labels.column_names, labels.columns, strict=True)))
