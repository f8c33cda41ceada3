"""Updates only the rows of a large embedding table that a step has touched."""

import torch
from torch import Tensor, nn

from polytask.core.embeddings import SparseEmbedded
from polytask.core.ranks import RankInfo, gathered

EPSILON = 1e-16  # under the root; a row's gradient is a mean over the batch, and so is small
ALONE = RankInfo()


class RowUpdates(nn.Module):
    """Applies row-wise Adagrad: for each use of a row, a += mean(g^2) and then row -= lr g / sqrt(a).

    Uses of one row are not merged first, which would need a sort and make the host wait for the device.
    The tables leave autograd's care, and with it DDP, clipping, weight decay and gradient surgery:
    ranks exchange the touched rows here.
    """

    def __init__(self, network: nn.Module, lr: float, enabled: bool) -> None:
        super().__init__()
        found = (module for module in network.modules() if isinstance(module, SparseEmbedded))
        self.tables = [embedded for embedded in found if enabled and embedded.table.requires_grad]
        self.lr = lr
        for index, embedded in enumerate(self.tables):
            embedded.table.requires_grad_(False)
            self.register_buffer(f"squares{index}", torch.zeros(embedded.table.shape[:2].numel()))

    def begin(self) -> None:
        for embedded in self.tables:
            embedded.taken = []

    def end(self) -> None:
        for embedded in self.tables:
            embedded.taken = None

    @torch.no_grad()
    def step(self, loss_scale: Tensor | None = None, lr_factor: float = 1.0, here: RankInfo = ALONE) -> None:
        for embedded, squares in zip(self.tables, self.buffers(), strict=True):
            taken = [(slots, rows.grad) for slots, rows in embedded.taken or () if rows.grad is not None]
            embedded.taken = []
            joined = (torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*taken, strict=True))
            slots, gradients = (gathered(part, here=here) for part in joined)
            if loss_scale is not None:  # float16, where an overflow means "skip"
                gradients = (gradients / loss_scale).nan_to_num(0, 0, 0)
            width, ranks = gradients.shape[1], here.ranks  # each rank's gradient is `ranks` times its share
            squares.index_add_(
                0, slots, torch.linalg.vector_norm(gradients, dim=1).square_(), alpha=1 / width / ranks**2
            )
            rates = squares.index_select(0, slots).add_(EPSILON).rsqrt_().mul_(-self.lr * lr_factor / ranks)
            embedded.table.view(-1, width).index_add_(0, slots, gradients.mul_(rates.unsqueeze(1)))
