"""Every use of a private part of torch. tests/test_networks.py and test_recording.py check what each must do."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

copy_each = torch._foreach_copy_
lerp_each = torch._foreach_lerp_


class KernelWatcher(TorchDispatchMode):
    """While it is entered, every kernel is called through `run`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The default imports torch's compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(op, args, kwargs or {})

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], "")


def adam_step(weights: Tensor, gradient: Tensor, mean: Tensor, mean_square: Tensor, steps: Tensor, lr: Tensor) -> None:
    """The kernel behind torch.optim.Adam(fused=True), whose Python takes longer than a small step does."""
    torch._fused_adam_(
        [weights],
        [gradient],
        [mean],
        [mean_square],
        [],
        [steps],
        lr=lr,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
