"""What the encoders that hand cells to a backbone share."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polytask.columns.encoding import FeatureEncoder, Texts
from polytask.pretrained.cache import KEY_BYTES
from polytask.pretrained.store import Backbone


class BackboneEncoder(FeatureEncoder):
    """`seen` is a digest of the backbone and of every row's cell so far.

    It stands for the vectors in a run's fingerprint, since their last bits depend on the device and on which cells
    shared a batch, and so on what the cache held.
    """

    reader: Any

    def __init__(self, feature: Mapping[str, Any], backbone: Backbone) -> None:
        super().__init__(feature)
        self.is_tuned = bool(backbone.tuning)
        self.seen = hashlib.sha256(backbone.identity.encode())

    def note(self, cells: Texts, filled: Sequence[int], keys: Sequence[bytes]) -> None:
        """`keys` are those of the distinct cells at the positions `filled`."""
        table = np.zeros((len(cells.values), KEY_BYTES), np.uint8)
        table[filled] = np.frombuffer(b"".join(keys), np.uint8).reshape(-1, KEY_BYTES)
        self.seen.update(table[cells.positions].tobytes())
