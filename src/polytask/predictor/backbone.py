"""Predicts, saves, loads and exports with a model that was trained on a user's own backbone and loaders."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten_with_path, tree_leaves

from polytask.core.devices import CPU, device_of
from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.files import damaged
from polytask.core.process import torch_defaults
from polytask.loaders.batches import moved, with_entries
from polytask.loaders.building import load_weights
from polytask.loaders.data import feeds_of
from polytask.loaders.feeds import HeldOutLoader
from polytask.loaders.layout import Layout, looking, named_tensors
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.own_modules import TRAINED_HEADS, built_backbone, tasks_for
from polytask.loaders.scoring import scorer_of
from polytask.loaders.tasks import OWN, with_objects
from polytask.predictor.storage import BACKBONE, read_tensors, write_files
from polytask.predictor.tracing import require_onnx_path, traced, write_export
from polytask.store.files import read_stored, stamped, write_stored


@dataclass(repr=False, eq=False)
class BackbonePredictor:
    """Predicts with your own backbone and the heads that were trained on it. Get one from `polytask.fit` or `polytask.load`.

    Attributes:
        network: The backbone that you passed, with the architecture and the heads.
        metrics: Its run's `metrics.json`.

    Example:
        ```python
        model = polytask.load("run", backbone=Net())
        model.predict(images)["classes"].argmax(1)
        ```
    """

    network: BackboneNetwork
    metrics: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"BackbonePredictor({listing(f'{task.name}: {task.kind}' for task in self.network.tasks)})"

    @torch_defaults()
    def predict(self, x: Any) -> dict[str, Any]:
        """Predicts every task for one batch.

        Args:
            x: What the backbone takes, on any device.

        Returns:
            For each task a tensor on the CPU, of probabilities or of values in the label's units. Classes are the last
            axis for rows and tokens, and the second for pixels. A custom task has what its head returns.

        Example:
            ```python
            intents = model.predict(tokens)["intent"].argmax(1)
            ```
        """
        with looking(self.network):
            predictions = self.network.predictions(moved(x, device_of(self.network)))
        return dict(moved(predictions, CPU))

    @torch_defaults()
    def evaluate(self, loader: Any) -> dict[str, Any]:
        """Scores labelled batches.

        Args:
            loader: A loader of `(x, {task: labels})`, or a dict with one for each task.

        Returns:
            `{"format": 1, "tasks": {task: metrics}, "summary": ...}`, with `intervals` and `counts` for the tasks that
            have one label a row.

        Example:
            ```python
            model.evaluate(loader)["tasks"]["slots"]["accuracy"]
            ```
        """
        feeds = feeds_of(loader, "given", [task.name for task in self.network.tasks])
        scorer = scorer_of(self.network, chain.from_iterable(HeldOutLoader(feeds)))
        scores = scorer.scores()
        return stamped("metrics.json", {"tasks": scores.tasks, "summary": scores.summary, **scorer.intervals(scores)})

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the weights, and no code, to a folder that `polytask.load` opens when it is given the backbone.

        Args:
            folder: It is made if need be, and must not hold a run.

        Example:
            ```python
            model.save("saved")
            ```
        """
        folder = Path(folder).expanduser()
        if (folder / "run.json").exists():
            raise PolytaskError(f"{folder} holds a run, which saving would overwrite. Choose another folder.")
        write_network(folder / "model", self.network)
        write_stored(folder / "metrics.json", self.metrics)

    @torch_defaults()
    def export(self, path: str | os.PathLike[str], example: Any = None) -> list[Path]:
        """Writes an ONNX file whose outputs are those of `predict`, named after the tasks. Returns the paths.

        The input is called `x`. Those of a dict have its keys as names, and those of a list are `x0`, `x1` and so on.
        Each axis may have any size that the backbone allows.

        Args:
            path: The ONNX file.
            example: An input with at least two rows. By default it is made from the shapes of a training batch.

        Example:
            ```python
            model.export("model.onnx")
            ```
        """
        path, network = Path(path).expanduser(), self.network
        require_onnx_path(path)
        example = network.layout.blank_input() if example is None else moved(example, CPU)
        if not (given := named_tensors(example)):
            raise PolytaskError(
                "An export needs an input that is a tensor, or a dict or list of them. Pass one as example=."
            )
        served, device = _Served(network, example), device_of(network)
        try:
            with looking(network.cpu()):
                outputs = tree_flatten_with_path(network.predictions(served.joined(list(given.values()))))[0]
                names = [
                    ".".join(str(getattr(key, "key", getattr(key, "idx", key))) for key in keys) for keys, _ in outputs
                ]
                return write_export(traced(served.eval(), given, names, any_size=True), path, {})
        finally:
            network.to(device)


class _Served(nn.Module):
    """Takes the input's tensors one by one, and gives the predictions likewise."""

    def __init__(self, network: BackboneNetwork, like: Any) -> None:
        super().__init__()
        self.network, self.like = network, like

    def joined(self, tensors: Sequence[Tensor]) -> Any:
        return tensors[0] if isinstance(self.like, Tensor) else with_entries(self.like, tensors)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tree_leaves(self.network.predictions(self.joined(tensors))))


def write_network(folder: Path, network: BackboneNetwork) -> None:
    tensors = {name: tensor.to(CPU, copy=True) for name, tensor in network.state_dict().items()}  # tied ones apart
    for task, weights in network.versions.items():
        tensors |= {f"{task}:{name}": tensor.clone() for name, tensor in weights.items()}
    write_files(folder, {BACKBONE: network.backbone_name, "network": network.description()}, tensors)


def read_network(folder: Path, backbone: Any, tasks: Any) -> BackboneNetwork:
    """Builds the stored network on this backbone, which gets its weights. A task whose head is not given is left out."""
    content = read_stored(path := folder / "model.json")
    if BACKBONE not in content:
        raise PolytaskError(
            f"The model in {folder} is a table's, and holds all that it needs. Remove backbone and tasks."
        )
    backbone, tasks = built_backbone(backbone, 0), tasks_for(backbone, tasks)
    try:
        stored = content["network"]
        stated, layout = with_objects(stored["tasks"], tasks), Layout(**stored["layout"])
        with torch.random.fork_rng(devices=[]):
            network = BackboneNetwork(backbone, stated, layout, stored["model"])
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None
    headless = [at for at, task in enumerate(stated) if task.head == OWN]
    if headless:
        names = listing(repr(stated[task].name) for task in headless)
        if len(headless) == len(stated):
            raise PolytaskError(f"The heads of {names} are your own code, too. Pass tasks= as for training.")
        warn(f"The model does not predict {names} without your own head. Pass tasks= as for training.")
    lossless = [f"own_losses.{at}." for at, task in enumerate(stated) if task.loss == OWN]
    load_into(network, folder, without=(*(f"own_heads.{task}." for task in headless), *lossless))
    TRAINED_HEADS.update(network.own_heads.values())
    return network


def load_into(network: BackboneNetwork, folder: Path, without: tuple[str, ...] = ()) -> None:
    """Gives a network the stored weights. Those of a task's own version are stored as `<its position>:<name>`."""
    weights: dict[str, dict[str, Tensor]] = {"": {}}
    for key, tensor in read_tensors(folder, read_stored(folder / "model.json")).items():
        task, _, name = key.partition(":") if key[0].isdigit() else ("", "", key)
        if not name.startswith(without):
            weights.setdefault(task, {})[name] = tensor
    load_weights(network, weights.pop(""), folder)
    network.versions = {int(task): own for task, own in weights.items()}
    network.eval()
