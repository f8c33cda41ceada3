"""A network is an encoder, an architecture and heads. A new component is built from these names.

Shape letters: B rows, T tasks, E experts, D and H widths, O outputs. Rows are always the last axis,
[copies, width, B], so that many small layers are one batched product and gates vectorise over rows.
"""

from polytask.core.batch import Inputs
from polytask.nn.base import ENCODERS, EXPERTS, GATES, MODELS, Architecture, Encoder, Expert, Gate, Penalised
from polytask.nn.layers import BatchedLinear, BatchedMLP
from polytask.nn.ownership import per_task
from polytask.schema import Schema

__all__ = [
    "ENCODERS",
    "EXPERTS",
    "GATES",
    "MODELS",
    "Architecture",
    "BatchedLinear",
    "BatchedMLP",
    "Encoder",
    "Expert",
    "Gate",
    "Inputs",
    "Penalised",
    "Schema",
    "per_task",
]
