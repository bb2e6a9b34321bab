"""A multilayer perceptron whose backward pass is one autograd node.

Small networks spend most of their time in per-operation overhead and in torch's default CPU kernels.
Differentiating the whole stack at once removes the former, and lets each product pick the faster kernel.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

Activation = Literal["relu", "tanh"]

# On AMD processors only oneDNN uses AVX-512. Without those instructions it is the slower kernel.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below these sizes, the faster kernels lose more in set-up than they gain.
_ONEDNN_MULTIPLICATIONS = 1_200_000
_ONEDNN_TANH_ELEMENTS = 4096
_BFLOAT16_MULTIPLICATIONS = 6_000_000


def _product(x: Tensor, weight: Tensor, bfloat16: bool, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """activation(x @ weight.T + bias)."""
    multiplications = x.numel() * len(weight)
    has_much_tanh = activation == "tanh" and len(x) * len(weight) >= _ONEDNN_TANH_ELEMENTS
    if bfloat16 and multiplications >= _BFLOAT16_MULTIPLICATIONS:
        result = linear(x.bfloat16(), weight.bfloat16()).float()
        result = result if bias is None else result.add_(bias)
    elif _HAS_ONEDNN and x.is_cpu and (multiplications >= _ONEDNN_MULTIPLICATIONS or has_much_tanh):
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], "")
    else:
        result = x.mm(weight.t()) if bias is None else bias.addmm(x, weight.t())
    return result if activation == "none" else getattr(result, f"{activation}_")()


def _layer_inputs_and_output(net: "Perceptron", x: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    values = [x]
    for i in range(0, len(parameters) - 2, 2):
        x = _product(x, parameters[i], net.in_bfloat16, parameters[i + 1], net.activation)
        values.append(x)
    # Values and logits need more than bfloat16's three digits.
    values.append(_product(x, parameters[-2], False, parameters[-1]))
    return values


class _WholeStack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, net: "Perceptron", x: Tensor, *parameters: Tensor) -> Tensor:
        *ctx.inputs, output = _layer_inputs_and_output(net, x, parameters)
        ctx.net, ctx.weights = net, parameters[::2]
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        _, needs_input, needs_parameters, *_ = ctx.needs_input_grad
        bfloat16, is_relu = ctx.net.in_bfloat16, ctx.net.activation == "relu"
        gradients: list[Tensor | None] = [None] * (2 * len(ctx.weights))
        gradient = gradient.contiguous()
        for layer in reversed(range(len(ctx.weights))):
            x = ctx.inputs[layer]
            if needs_parameters:
                gradients[2 * layer] = _product(gradient.t(), x.t(), bfloat16)
                gradients[2 * layer + 1] = gradient.sum(0)
            if gradient.shape[1] == 1:
                # The same product, several times faster.
                gradient = gradient * ctx.weights[layer]
            elif layer or needs_input:
                gradient = _product(gradient, ctx.weights[layer].t(), bfloat16)
            if layer and is_relu:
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
        self.in_bfloat16 = False
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.tensors = tuple(self.parameters())
        if output_gain is not None:
            for weight, bias in zip(self.tensors[::2], self.tensors[1::2], strict=True):
                nn.init.orthogonal_(weight, output_gain if weight is self.tensors[-2] else math.sqrt(2))
                nn.init.zeros_(bias)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or x.dim() != 2:
            return self.plain(x)
        if torch.is_grad_enabled():
            return _WholeStack.apply(self, x, *self.tensors)
        return _layer_inputs_and_output(self, x, self.tensors)[-1]

    def frozen(self, x: Tensor) -> Tensor:
        """The same output, with gradients flowing to `x` alone."""
        return _WholeStack.apply(self, x, *(tensor.detach() for tensor in self.tensors))

    def plain(self, x: Tensor) -> Tensor:
        """The same output from ordinary operations, which can be exported and differentiated twice."""
        for layer in self.layers[:-1]:
            x = getattr(torch, self.activation)(layer(x))
        return self.layers[-1](x)
