"""LightGBM's trees as the attributes of ONNX's TreeEnsembleRegressor, which sums the leaves of each output."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

OPERATOR, VERSION = "TreeEnsembleRegressor", 3


class TreeEnsemble:
    def __init__(self) -> None:
        self.attributes: dict[str, list[Any]] = defaultdict(list)
        self._tree = -1

    def add(self, tree: Mapping[str, Any], output: int) -> None:
        """`tree` is a `tree_structure` of `Booster.dump_model`. Nodes are numbered as they join the queue."""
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
                threshold = _float32_below(node["threshold"])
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


def _float32_below(threshold: float) -> float:
    """The largest that is not above it, so that every float32 input falls on the same side."""
    nearest = np.float32(np.clip(threshold, -3e38, 3e38))
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(-np.inf)))
