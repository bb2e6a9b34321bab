"""A multilayer perceptron whose backward pass is one autograd node.

Small networks spend most of their time in per-operation overhead and in torch's default CPU kernels.
Differentiating the whole stack at once removes the former, and lets each product pick the faster kernel.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rl_service.torch_internals import onednn_linear

type Activation = Literal["relu", "tanh"]

# On AMD processors only oneDNN uses AVX-512. Without those instructions it is the slower kernel.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below these sizes, the faster kernels lose more in set-up than they gain.
_ONEDNN_MULTIPLICATIONS = 1_200_000
_ONEDNN_TANH_ELEMENTS = 4096
_BFLOAT16_MULTIPLICATIONS = 6_000_000


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """activation(x @ weight.T + bias)."""
    is_large = x.numel() * len(weight) >= _ONEDNN_MULTIPLICATIONS
    has_much_tanh = activation == "tanh" and len(x) * len(weight) >= _ONEDNN_TANH_ELEMENTS
    if _HAS_ONEDNN and x.is_cpu and (is_large or has_much_tanh):
        return onednn_linear(x, weight, bias, activation)
    result = x.mm(weight.t()) if bias is None else bias.addmm(x, weight.t())
    return result if activation == "none" else getattr(result, f"{activation}_")()


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """oneDNN copies a transposed first factor, so for a narrow input the other order is faster."""
    if 4 * x.shape[1] <= gradient.shape[1]:
        return product(x.t(), gradient.t()).t()
    return product(gradient.t(), x.t())


def _run(net: Perceptron, x: Tensor, parameters: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """Returns each layer's input and weight, in the precision that it ran in, and the output."""
    *hidden, last_weight, last_bias = parameters
    largest = max((weight.numel() for weight in hidden), default=0)
    if net.in_bfloat16 and len(x) * largest >= _BFLOAT16_MULTIPLICATIONS:
        x, *hidden = (tensor.bfloat16() for tensor in (x, *hidden))
    inputs = []
    for weight, bias in zip(hidden[::2], hidden[1::2], strict=True):
        inputs.append(x)
        x = product(x, weight, bias, net.activation)
    # Values and logits need more than bfloat16's three digits.
    x = x.to(last_weight.dtype)
    return [*inputs, x], [*hidden[::2], last_weight], product(x, last_weight, last_bias)


class _WholeStack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, net: Perceptron, x: Tensor, *parameters: Tensor) -> Tensor:
        ctx.inputs, ctx.weights, output = _run(net, x, parameters)
        ctx.is_relu = net.activation == "relu"
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, needs_input, needs_parameters, *_ = ctx.needs_input_grad
        gradients: list[Tensor | None] = [None] * (2 * len(ctx.weights))
        for layer in reversed(range(len(ctx.weights))):
            x, weight = ctx.inputs[layer], ctx.weights[layer]
            gradient = gradient.to(weight.dtype).contiguous()
            if needs_parameters:
                gradients[2 * layer] = weight_gradient(gradient, x)
                gradients[2 * layer + 1] = gradient.sum(0)
            if gradient.shape[1] == 1:
                # The same product, several times faster.
                gradient = gradient * weight
            elif layer or needs_input:
                gradient = product(gradient, weight.t())
            if layer and ctx.is_relu:
                _relu_slope(gradient, x, 0, grad_input=gradient)
            elif layer:
                _tanh_slope(gradient, x, grad_input=gradient)
        return None, gradient if needs_input else None, *gradients


_relu_slope = torch.ops.aten.threshold_backward.grad_input
_tanh_slope = torch.ops.aten.tanh_backward.grad_input


class Perceptron(nn.Module):
    """Maps [batch, sizes[0]] to [batch, sizes[-1]], with the activation between layers and none after."""

    def __init__(self, sizes: Sequence[int], activation: Activation = "relu", output_gain: float | None = None) -> None:
        """With `output_gain`, weights start orthogonal and the last layer is scaled by it."""
        super().__init__()
        self.activation = activation
        self.in_bfloat16 = self.is_plain = False
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.tensors = tuple(self.parameters())
        if output_gain is not None:
            for weight, bias in zip(self.tensors[::2], self.tensors[1::2], strict=True):
                nn.init.orthogonal_(weight, output_gain if weight is self.tensors[-2] else math.sqrt(2))
                nn.init.zeros_(bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_plain or torch.compiler.is_compiling() or x.dim() != 2:
            return self.plain(x)
        if torch.is_grad_enabled():
            return _WholeStack.apply(self, x, *self.tensors)
        return _run(self, x, self.tensors)[-1]

    def frozen(self, x: Tensor) -> Tensor:
        """The same output, with gradients flowing to `x` alone."""
        return _WholeStack.apply(self, x, *(tensor.detach() for tensor in self.tensors))

    def plain(self, x: Tensor) -> Tensor:
        """The same output from ordinary operations, which can be exported and differentiated twice."""
        for layer in self.layers[:-1]:
            x = getattr(torch, self.activation)(layer(x))
        return self.layers[-1](x)


@contextmanager
def differentiable_twice(network: nn.Module) -> Iterator[None]:
    perceptrons = [module for module in network.modules() if isinstance(module, Perceptron)]
    for perceptron in perceptrons:
        perceptron.is_plain = True
    try:
        yield
    finally:
        for perceptron in perceptrons:
            perceptron.is_plain = False
