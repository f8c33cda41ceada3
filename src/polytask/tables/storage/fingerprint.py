"""Digests everything that training and scoring would see, in parts, so that a change can be named."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polytask.columns._backbones import BackboneEncoder
from polytask.core.errors import listing
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.spec import TARGET
from polytask.tables.transform import Transform

SPLITS = ("train", "val", "test")


class Fingerprint:
    """Takes the rows in pieces of any size. For the columns of `encoders`, what those have seen counts."""

    def __init__(
        self, schema: Schema, transform: Transform, with_scales: bool, encoders: Sequence[BackboneEncoder] = ()
    ) -> None:
        self.schema = schema
        self.transform = transform
        self.rows = dict.fromkeys(SPLITS, 0)
        # (part, name): a running digest per column of numbers
        self._digests: defaultdict[tuple[str, str], defaultdict[Any, Any]] = defaultdict(
            lambda: defaultdict(hashlib.sha256)
        )
        for feature in transform.features:
            fitted = self._digests["columns", feature.column]["fitted"]
            fitted.update(repr((feature.part, feature.categories)).encode())
            if with_scales:  # a column that is doubled or shifted is encoded as it was
                fitted.update(f"{feature.center:.10g} {feature.scale:.10g}".encode())
        self._of_backbones = {encoder.feature["column"] for encoder in encoders}
        for encoder in encoders:
            self._digests["columns", encoder.feature["column"]]["cells"] = encoder.seen
        for target in schema.targets:
            self._digests["labels", target.name]["fitted"].update(repr((target.classes, schema.groups)).encode())

    def add(self, part: int, piece: Split) -> None:
        if len(piece):
            name = "target" if part == TARGET else SPLITS[part]
            self.rows[name] = self.rows.get(name, 0) + len(piece)
        inputs = piece.rows.inputs
        for input_name in self.schema.inputs:
            columns = zip(self.schema.columns_of(input_name), inputs[input_name].T.contiguous().numpy(), strict=True)
            for at, (name, column) in enumerate(columns):
                if name not in self._of_backbones:
                    self._digests["columns", name][part, input_name, at].update(column)
        for index, target in enumerate(self.schema.targets):
            arrays = [piece.values[:, index], piece.rows.weights[:, index].numpy(), inputs.group.numpy()]
            if piece.rows.qualifiers is not None:
                arrays.append(piece.rows.qualifiers[:, index].numpy())
            for at, column in enumerate(arrays):
                self._digests["labels", target.name][part, at].update(np.ascontiguousarray(column))

    def digest(self, streamed: bool) -> dict[str, Any]:
        """Adds whether the rows are `streamed`, which decides their order, for a run that resumes to keep."""
        parts: dict[str, Any] = {"rows": self.rows, "streamed": streamed, "columns": {}, "labels": {}}
        for (part, name), digests in self._digests.items():
            joined = b"".join(digest.digest() for digest in digests.values())
            parts[part][name] = hashlib.sha256(joined).hexdigest()[:16]
        return parts


def difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    if before["rows"] != now["rows"]:
        return f"it had {sum(before['rows'].values()):,} rows, and has {sum(now['rows'].values()):,}"
    found = ["the backbone or a head has other layers"] if before.get("network") != now.get("network") else []
    for part, title in (("labels", "the labels of"), ("columns", "the cells of")):
        if names := [name for name in before[part] | now[part] if before[part].get(name) != now[part].get(name)]:
            found.append(f"{title} {listing(map(repr, names), 6)} differ")
    return " and ".join(found) or None
