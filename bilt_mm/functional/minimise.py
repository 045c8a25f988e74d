"""L-BFGS for the small convex fits of the post-processors."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimise(loss: Callable[..., Tensor], *initial: Tensor, steps: int, tolerance: float = 1e-6) -> list[Tensor]:
    """The tensors that minimise ``loss(*tensors)``, to a gradient of ``tolerance`` or for ``steps``."""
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
