"""A digest of everything that training and scoring would see, in parts, so that a change can be named."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from polytask.core.errors import listing
from polytask.data.dataset import Dataset


def fingerprint(data: Dataset) -> dict[str, Any]:
    splits = {"train": data.train, "val": data.val, "test": data.test}
    digests: defaultdict[tuple[str, str], Any] = defaultdict(hashlib.sha256)
    for feature in data.transform.features:
        digests["columns", feature.column].update(feature.model_dump_json().encode())
    for target in data.schema.targets:
        digests["labels", target.name].update(f"{target.model_dump_json()}{data.schema.groups}".encode())
    for split in splits.values():
        inputs = split.rows.inputs
        for kind in ("numeric", "categorical", "lists"):
            names = [f.column for f in data.transform.of(kind) for _ in range(f.items or 1)]
            for name, column in zip(names, getattr(inputs, kind).numpy().T, strict=True):
                digests["columns", name].update(np.ascontiguousarray(column))
        for index, target in enumerate(data.schema.targets):
            for column in (split.values[:, index], split.rows.weights[:, index].numpy(), inputs.group.numpy()):
                digests["labels", target.name].update(np.ascontiguousarray(column))
    parts: dict[str, Any] = {"rows": {name: len(split) for name, split in splits.items()}, "columns": {}, "labels": {}}
    for (part, name), digest in digests.items():
        parts[part][name] = digest.hexdigest()[:16]
    return parts


def difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    if before["rows"] != now["rows"]:
        return f"it had {sum(before['rows'].values()):,} rows, and has {sum(now['rows'].values()):,}"
    found = []
    for part, title in (("labels", "the labels of"), ("columns", "the cells of")):
        if names := [name for name in before[part] | now[part] if before[part].get(name) != now[part].get(name)]:
            found.append(f"{title} {listing(map(repr, names), 6)} differ")
    return " and ".join(found) or None
