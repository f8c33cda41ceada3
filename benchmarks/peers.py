"""DeepCTR-Torch's and torch-rechub's PLE at a shape of ours. Each function returns what trains it for one epoch.

With `ready`, the model gets batches that were made beforehand, in place of its library's loader.
"""

from collections.abc import Callable
from copy import deepcopy
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.data import DataLoader

from polytask.config.settings import Settings
from polytask.core.ranks import RankInfo
from polytask.tables.dataset import TableDataset
from polytask.training.distributed.devices import device_for


def _columns(data: TableDataset) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    inputs = data.train.rows.inputs
    return (
        {f"c{at}": column for at, column in enumerate(inputs.categorical.T.contiguous().numpy())},
        {f"n{at}": column for at, column in enumerate(np.nan_to_num(inputs.numeric.T.contiguous().numpy()))},
    )


def _device(settings: Settings) -> str:
    return str(device_for(settings.trainer, RankInfo()))


def _batches(
    columns: dict[str, np.ndarray], data: TableDataset, settings: Settings
) -> list[tuple[dict[str, torch.Tensor], torch.Tensor]]:
    device, labels = _device(settings), data.train.rows.labels
    return [
        ({name: torch.from_numpy(cells)[rows].to(device) for name, cells in columns.items()}, labels[rows].to(device))
        for rows in torch.randperm(len(labels)).split(settings.data["batch_size"])
    ]


def deepctr(data: TableDataset, settings: Settings, ready: bool = False) -> Callable[[], object]:
    """Its gates are single layers like ours, and its L2 terms and metrics are off: its fastest setting."""
    with patch("threading.Thread"):  # importing it would start a version check over the network
        from deepctr_torch.inputs import DenseFeat, SparseFeat
        from deepctr_torch.models import PLE

    (slots, numbers), shape, tasks = _columns(data), settings.model, [task.name for task in data.schema.tasks]
    sizes = zip(slots, data.schema.categorical, strict=True)
    model = PLE(
        [SparseFeat(*each, settings.encoder["embedding"]) for each in sizes] + [DenseFeat(name) for name in numbers],
        shared_expert_num=shape["shared_experts"],
        specific_expert_num=shape["own_experts"],
        num_levels=shape["levels"],
        expert_dnn_hidden_units=shape["hidden"],
        gate_dnn_hidden_units=(),
        tower_dnn_hidden_units=shape["tower"],
        l2_reg_linear=0,
        l2_reg_embedding=0,
        task_types=["binary"] * len(tasks),
        task_names=tasks,
        device=_device(settings),
    )
    for (experts,) in model.shared_experts:  # it builds as many shared experts as own ones, and then looks for the rest
        experts.extend(deepcopy(experts[0]) for _ in range(shape["shared_experts"] - len(experts)))
    model.compile("adam", ["binary_crossentropy"] * len(tasks))
    x = {name: column.astype(np.float32) for name, column in (slots | numbers).items()}
    if not ready:
        return lambda: model.fit(x, data.train.rows.labels.numpy(), settings.data["batch_size"], verbose=0)
    batches = [(torch.stack(list(cells.values()), 1), labels) for cells, labels in _batches(x, data, settings)]

    def epoch() -> None:
        for cells, labels in batches:
            model.optim.zero_grad()
            torch.nn.functional.binary_cross_entropy(model(cells), labels, reduction="sum").backward()
            model.optim.step()

    return epoch


def rechub(data: TableDataset, settings: Settings, ready: bool = False) -> Callable[[], object]:
    """With its own data set class and trainer. Its layers always have batch normalisation."""
    from torch_rechub.basic.features import DenseFeature, SparseFeature
    from torch_rechub.models.multi_task import PLE
    from torch_rechub.trainers import MTLTrainer
    from torch_rechub.utils.data import TorchDataset

    (slots, numbers), shape, kinds = _columns(data), settings.model, ["classification"] * len(data.schema.tasks)
    sizes = zip(slots, data.schema.categorical, strict=True)
    model = PLE(
        [SparseFeature(*each, settings.encoder["embedding"]) for each in sizes] + list(map(DenseFeature, numbers)),
        kinds,
        n_level=shape["levels"],
        n_expert_specific=shape["own_experts"],
        n_expert_shared=shape["shared_experts"],
        expert_params={"dims": list(shape["hidden"])},
        tower_params_list=[{"dims": list(shape["tower"])}] * len(kinds),
    )
    rows = TorchDataset(slots | numbers, data.train.rows.labels.numpy())
    trainer = MTLTrainer(model, kinds, optimizer_params={"lr": 1e-3}, device=_device(settings))
    loader = _batches(slots | numbers, data, settings) if ready else DataLoader(rows, settings.data["batch_size"], True)
    return lambda: trainer.train_one_epoch(loader)
