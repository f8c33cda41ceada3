"""Exports trees as ONNX's TreeEnsembleRegressor, which sums the leaves of each output."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def traced_ensemble(module: nn.Module, x: Tensor, outputs: int) -> Tensor:
    """Traces an empty operator [B, outputs]. `export` fills in the trees, too many to trace, from `onnx_attributes`."""
    attributes: dict[str, Any] = {"n_targets": outputs, "filled_by": id(module)}
    operator, shape = "ai.onnx.ml::TreeEnsembleRegressor", (x.shape[0], outputs)
    return torch.onnx.ops.symbolic(operator, (x,), attributes, dtype=x.dtype, shape=shape, version=3)


def leaf_finder(
    roots: np.ndarray, features: np.ndarray, thresholds: np.ndarray, branches: np.ndarray
) -> dict[str, list[Any]]:
    """Builds attributes under which each tree has an output of its own: the number of the row's leaf in that tree."""
    trees = np.searchsorted(roots, np.arange(len(features)), side="right") - 1
    numbers, is_leaf = np.arange(len(features)) - roots[trees], features < 0
    low, high, missing = np.where(is_leaf, 0, branches.T - roots[trees])
    attributes = {
        "nodes_treeids": trees,
        "nodes_nodeids": numbers,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": features.clip(0),
        "nodes_values": float32_below(thresholds),
        "nodes_truenodeids": low,
        "nodes_falsenodeids": high,
        "nodes_missing_value_tracks_true": (missing == low).astype(int),
        "target_treeids": trees[is_leaf],
        "target_nodeids": numbers[is_leaf],
        "target_ids": trees[is_leaf],
        "target_weights": numbers[is_leaf].astype(float),
    }
    return {name: values.tolist() for name, values in attributes.items()}


class BoostedTrees:
    """Collects the attributes for LightGBM's trees."""

    def __init__(self) -> None:
        self.attributes: dict[str, list[Any]] = defaultdict(list)
        self._tree = -1

    def add(self, tree: Mapping[str, Any], output: int) -> None:
        """Adds a `tree_structure` of `Booster.dump_model`. Nodes are numbered as they join the queue."""
        self._tree += 1
        queue: list[Any] = [tree]
        for number, node in enumerate(queue):
            if "leaf_value" in node:
                self._node(number, "LEAF")
                self._append(
                    "target", treeids=self._tree, nodeids=number, ids=output, weights=float(node["leaf_value"])
                )
            elif node["decision_type"] == "<=":
                queue += [node["left_child"], node["right_child"]]
                nan_is_low = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
                threshold = float(float32_below(np.float64(node["threshold"])))
                self._node(
                    number, "BRANCH_LEQ", node["split_feature"], threshold, len(queue) - 2, len(queue) - 1, nan_is_low
                )
            else:  # a set of categories becomes a chain of tests, which all lead to one left child
                first, _, others = str(node["threshold"]).partition("||")
                if (left := node.get("left")) is None:
                    left = len(queue)
                    queue.append(node["left_child"])
                queue.append(node | {"threshold": others, "left": left} if others else node["right_child"])
                self._node(number, "BRANCH_EQ", node["split_feature"], float(first), left, len(queue) - 1)

    def _node(
        self, number: int, mode: str, feature: int = 0, value: float = 0.0, yes: int = 0, no: int = 0, nan: bool = False
    ) -> None:
        self._append("nodes", treeids=self._tree, nodeids=number, modes=mode, featureids=feature, values=value)
        self._append("nodes", truenodeids=yes, falsenodeids=no, missing_value_tracks_true=int(nan))

    def _append(self, prefix: str, **values: Any) -> None:
        for name, value in values.items():
            self.attributes[f"{prefix}_{name}"].append(value)


def float32_below(thresholds: Any) -> np.ndarray:
    """Rounds each threshold down to a float32, so that every float32 input falls on the same side of it."""
    nearest = thresholds.clip(-3e38, 3e38).astype(np.float32)
    return np.where(nearest <= thresholds, nearest, np.nextafter(nearest, np.float32(-np.inf)))
