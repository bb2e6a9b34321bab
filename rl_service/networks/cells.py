"""A GRU and an LSTM over [time, batch], whose state is cleared wherever an episode starts.

torch's own layers cannot restart in mid-sequence. Under autograd a loop over cells calls some forty small kernels
for each step, so the backward passes here are written out: all that does not depend on the next step is computed
for the whole sequence at once.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rl_service.networks.perceptron import Perceptron, product, weight_gradient


class Cell(nn.Module):
    num_gates: ClassVar[int]
    num_states: ClassVar[int]
    through_time: ClassVar[Any]

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.from_input = Perceptron([input_width, self.num_gates * width])
        self.from_state = nn.Parameter(torch.empty(self.num_gates * width, width))
        weight, bias = self.from_input.tensors
        with torch.no_grad():
            for block in (*weight.chunk(self.num_gates), *self.from_state.chunk(self.num_gates)):
                nn.init.orthogonal_(block)
            bias.zero_()
            # The first gate is the one that keeps the state. Open at the start, it lets gradients reach far back.
            bias[:width] = torch.linspace(0, 3, width)

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the next state, from ordinary operations, which can be exported."""
        raise NotImplementedError

    def forward(self, x: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """[time, batch, width] outputs, and the last state. No gradient flows through either state."""
        gates = self.from_input(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        outputs, last = self.through_time.apply(gates, self.from_state, state, (~first).to(x.dtype).unsqueeze(2))
        return outputs, last


def _scratch(x: Tensor) -> Tensor:
    """A contiguous copy. A recording keeps its memory, and so cuts it into steps only once."""
    return x.new_empty(x.shape).copy_(x)


class _GRUThroughTime(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: Tensor, weight: Tensor, h: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        width = h.shape[1]
        gates, candidates = _scratch(given[..., : 2 * width]), _scratch(given[..., 2 * width :])
        before, recalled, outputs = (torch.empty_like(candidates) for _ in range(3))
        to_gates, to_candidate = (w.t().contiguous() for w in (weight[: 2 * width], weight[2 * width :]))
        columns = (_scratch(keep), gates, gates[..., :width], gates[..., width:], candidates, before, recalled, outputs)
        for kept, both, z, r, n, previous, m, output in zip(*map(torch.unbind, columns), strict=True):
            torch.mul(h, kept, out=previous)
            both.addmm_(previous, to_gates).sigmoid_()
            n.addcmul_(r, torch.mm(previous, to_candidate, out=m)).tanh_()
            h = torch.lerp(n, previous, z, out=output)
        ctx.kept = gates, candidates, before, recalled, weight, keep
        ctx.mark_non_differentiable(last := h.clone())
        return outputs, last

    @staticmethod
    def backward(ctx: Any, slopes: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, n, before, recalled, weight, keep = ctx.kept
        z, r = gates.chunk(2, 2)
        by_n = (1 - z) * (1 - n * n)
        # What the gradient of an output is multiplied by, to give that of each product with the state.
        factors = _scratch(torch.stack([(before - n) * z * (1 - z), by_n * recalled * r * (1 - r), by_n * r], 2))
        totals = _scratch(slopes)
        columns = (totals, totals.unsqueeze(2), factors, factors.flatten(2), z, _scratch(keep))
        carried = None
        for total, spread, factor, flat, z_t, kept in reversed(list(zip(*map(torch.unbind, columns), strict=True))):
            if carried is not None:
                total.addcmul_(*carried)
            factor.mul_(spread)
            carried = (total * z_t).addmm_(flat, weight), kept
        of_weight = weight_gradient(factors.flatten(2).flatten(0, 1), before.flatten(0, 1))
        return torch.cat([factors[:, :, :2].flatten(2), totals * by_n], 2), of_weight, None, None


class GRU(Cell):
    """h' = z h + (1 - z) tanh(W x + r U h), with the update gate z and the reset gate r."""

    num_gates, num_states, through_time = 3, 1, _GRUThroughTime

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        given, recalled, split = self.from_input(x), _recall(state, self.from_state), 2 * self.width
        z, r = (given[:, :split] + recalled[:, :split]).sigmoid().chunk(2, 1)
        candidate = torch.addcmul(given[:, split:], r, recalled[:, split:]).tanh()
        output = torch.lerp(candidate, state, z)
        return output, output


class _LSTMThroughTime(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: Tensor, weight: Tensor, state: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        h, c = state.chunk(2, 1)
        width = h.shape[1]
        # tanh(x) = 2 sigmoid(2x) - 1, so one kernel serves all four gates.
        doubling = torch.cat([h.new_ones(3 * width), h.new_full((width,), 2)])
        gates, to_gates = _scratch(given).mul_(doubling), _scratch(weight.t()).mul_(doubling)
        h_before, c_before, squashed, outputs = (h.new_empty(len(given), *h.shape) for _ in range(4))
        columns = (_scratch(keep), gates, *gates.chunk(4, 2), h_before, c_before, squashed, outputs)
        for kept, four, f, i, o, g, old_h, old_c, tanh_c, output in zip(*map(torch.unbind, columns), strict=True):
            four.addmm_(torch.mul(h, kept, out=old_h), to_gates).sigmoid_()
            c = (torch.mul(c, kept, out=old_c) * f).addcmul_(i, g, value=2).sub_(i)
            h = torch.mul(o, torch.tanh(c, out=tanh_c), out=output)
        ctx.kept = gates, h_before, c_before, squashed, weight, keep
        ctx.mark_non_differentiable(last := torch.cat([h, c], 1))
        return outputs, last

    @staticmethod
    def backward(ctx: Any, slopes: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, h_before, c_before, squashed, weight, keep = ctx.kept
        f, i, o, g = gates.chunk(4, 2)
        # Each gate's slope, times what the gate multiplies. All but the output gate's then scale with the cell's.
        factors = _scratch(gates).addcmul_(gates, gates, value=-1).unflatten(2, (4, -1))
        for factor, partner in zip(factors.unbind(2), (c_before, 2 * g - 1, squashed, 4 * i), strict=True):
            factor.mul_(partner)
        h_to_c, c_to_c = _scratch(o).addcmul_(o, squashed * squashed, value=-1), _scratch(f).mul_(keep)
        # The gradients of h and of c. The output gate scales with the first, and the other gates with the second.
        totals = _scratch(slopes)
        columns = (totals, factors[:, :, :2].transpose(1, 2), factors[:, :, 2], factors[:, :, 3], factors.flatten(2))
        carried = None
        for of_h, of_f_i, of_o, of_g, flat, to_c, onward, kept in reversed(
            list(zip(*map(torch.unbind, (*columns, h_to_c, c_to_c, _scratch(keep))), strict=True))
        ):
            if carried is not None:
                of_h.addcmul_(*carried[:2])
            of_c = to_c.mul_(of_h) if carried is None else to_c.mul_(of_h).addcmul_(*carried[2:])
            of_f_i.mul_(of_c), of_o.mul_(of_h), of_g.mul_(of_c)
            carried = flat.mm(weight), kept, of_c, onward
        of_gates = factors.flatten(2)
        return of_gates, weight_gradient(of_gates.flatten(0, 1), h_before.flatten(0, 1)), None, None


class LSTM(Cell):
    """c' = f c + i g, and h' = o tanh(c'). The state is h and c side by side."""

    num_gates, num_states, through_time = 4, 2, _LSTMThroughTime

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        h, c = state.chunk(2, 1)
        gates, split = self.from_input(x) + _recall(h, self.from_state), 3 * self.width
        f, i, o = gates[:, :split].sigmoid().chunk(3, 1)
        c = torch.addcmul(f * c, i, gates[:, split:].tanh())
        output = o * c.tanh()
        return output, torch.cat([output, c], 1)


def _recall(h: Tensor, weight: Tensor) -> Tensor:
    return h @ weight.t() if torch.is_grad_enabled() or torch.compiler.is_compiling() else product(h, weight)


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}
