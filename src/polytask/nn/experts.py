"""The networks that a mixture chooses among (`model.expert=`)."""

from polytask.nn.base import EXPERTS, Expert
from polytask.nn.layers import BatchedMLP


@EXPERTS.register("mlp")
class MLPExpert(BatchedMLP, Expert):
    """h = relu(W h + b), layer after layer."""
