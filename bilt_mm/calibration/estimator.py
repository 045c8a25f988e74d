"""The part in which the methods differ: from logits to candidate answers and their posteriors."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bilt_mm.functional.rings import Rings
from bilt_mm.hierarchy import Hierarchy

Summary = dict[str, Tensor]
"""What a method needs to know of some samples, one row for each."""


class Estimator(nn.Module):
    """``estimate(summarize(logits, start))`` serves calibration and prediction alike.

    Fitted values are persistent buffers. Nothing but :meth:`fit` may branch on data, so that the rest
    exports to ONNX, or multiply matrices, which autocast would round.
    """

    learns = False
    """Whether :meth:`fit` does anything, so that its samples cannot also set the caution."""

    def __init__(self, tree: Hierarchy) -> None:
        super().__init__()
        self.rings = Rings(tree)
        # About how many numbers one sample takes while it is worked on.
        self.row_cost = self.rings.num_slots + (tree.depth + 1) ** 2

    def summarize(self, logits: Tensor, start: Tensor) -> Summary:
        """Reduce logits (N, K) and starting leaves (N,), without using fitted values."""
        raise NotImplementedError

    def of_any_place(self, logits: Tensor) -> Summary:
        """The part of a summary that must come from the model's own logits, not from those corrected for a place."""
        return {}

    def fit(self, summary: Summary, labels: Tensor) -> None:
        """Learn from N ≥ 1 samples and their true leaves."""

    def estimate(self, summary: Summary) -> tuple[Tensor, Tensor]:
        """Candidate nodes (N, S) from specific to general, and their posteriors (N, S)."""
        raise NotImplementedError

    def unseen(self, summary: Summary) -> Tensor | None:
        """Shape (N,): the probability of a class that the tree lacks, if the method knows of such."""
        return None

    def path_through(self, answers: Tensor, logits: Tensor, nodes: Tensor, posteriors: Tensor) -> tuple[Tensor, Tensor]:
        """A path (N, R) through each answer, with its posteriors: the candidates, if they form one."""
        return nodes, posteriors


def minimise(loss: Callable[..., Tensor], *initial: Tensor, steps: int, tolerance: float = 1e-6) -> list[Tensor]:
    """The tensors that minimise ``loss(*tensors)``, by L-BFGS to a gradient of ``tolerance`` or for ``steps``."""
    tensors = [tensor.clone().requires_grad_() for tensor in initial]
    optimiser = torch.optim.LBFGS(
        tensors,
        max_iter=steps,
        tolerance_grad=tolerance,
        tolerance_change=1e-12,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss(*tensors)
        value.backward()
        return value.detach()

    # The optimiser turns gradients on for the closure, but autocast would round the loss.
    with torch.autocast("cpu", enabled=False):
        optimiser.step(closure)
    return [tensor.detach() for tensor in tensors]
