"""Holds what MoDo and SDMGrad have in common: weights that are fitted to the gradients of two batches."""

from abc import abstractmethod

from torch import Tensor

from polytask.objectives.gradients.base import GradientMethod


class DoubleSampling(GradientMethod):
    """Weighs the gradients J by what it makes of J J'^T, where J' has each task's gradient from its step before.

    J J^T would count a batch's noise as a part of each gradient's length. The noise of two batches averages out.
    """

    remembers_columns = True

    def combine(self, matrix: Tensor, tasks: list[int], losses: Tensor) -> Tensor:
        earlier = self.memory("earlier", [max(tasks) + 1, matrix.shape[1]], like=matrix)
        products = (matrix @ earlier.T)[:, tasks].cpu().double()
        earlier[tasks] = matrix
        shares = self.memory("shares", [max(tasks) + 1], like=products, start=1.0)
        total = shares[tasks].sum()  # the step's tasks deal this out anew, and the absent ones keep theirs
        start = shares[tasks] / total if total > 0 else products.new_full([len(tasks)], 1 / len(tasks))
        moved, weights = self.step(products, start)
        shares[tasks] = total * moved
        return weights.to(matrix) @ matrix

    @abstractmethod
    def step(self, products: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        """Moves a point on the simplex, and returns it with the weights of the gradients."""
