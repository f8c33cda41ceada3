"""Each label cell's loss: cross-entropy for classes, squared error for scaled values."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from polytask.core.batch import Batch
from polytask.core.schema import Schema
from polytask.nn.funnels import joint_logit


class CellLosses(nn.Module):
    """Maps outputs [O, B] and a batch to weighted losses [S, B], which are 0 where nothing is observed.

    With `entire_space`, a funnel step's loss is that of the product along its chain.
    """

    first_output: Tensor
    funnel_ends: Tensor
    regression: Tensor

    def __init__(self, schema: Schema, entire_space: bool = False) -> None:
        super().__init__()
        self.schema = schema
        chains = [chain for chain in schema.chains if entire_space and len(chain) > 1]
        self.funnels = [[schema.offsets[step] for step in chain] for chain in chains]
        self.kinds = {target.kind for target in schema.targets}
        regression = torch.tensor([[target.kind == "regression"] for target in schema.targets])
        self.register_buffer("regression", regression, persistent=False)
        self.register_buffer("first_output", torch.tensor(schema.offsets[:-1]), persistent=False)
        self.register_buffer("funnel_ends", torch.tensor([steps[-1] for steps in self.funnels]), persistent=False)

    def forward(self, outputs: Tensor, batch: Batch) -> Tensor:
        outputs, labels = outputs.to(batch.labels.dtype), batch.labels.T.contiguous()
        if self.funnels:
            joint = [joint_logit(torch.stack([outputs[step] for step in steps])) for steps in self.funnels]
            outputs = outputs.index_copy(0, self.funnel_ends, torch.stack(joint))
        if "multiclass" in self.kinds:
            losses = list(self._scalar(outputs[self.first_output], labels))
            for index, target in enumerate(self.schema.targets):
                if target.kind == "multiclass":
                    logits = outputs.narrow(0, self.schema.offsets[index], target.width)
                    losses[index] = -logits.log_softmax(0).gather(0, labels[index, None].long())[0]
            cells = torch.stack(losses)
        else:
            cells = self._scalar(outputs, labels)
        return cells * (batch.weights * batch.observed).T

    def _scalar(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if "binary" not in self.kinds:
            return (outputs - labels).square()
        entropy = functional.binary_cross_entropy_with_logits(outputs, labels, reduction="none")
        if "regression" not in self.kinds:
            return entropy
        return torch.where(self.regression, (outputs - labels).square(), entropy)
