"""An encoder with a memory. A head that reads its features need not know that there is one."""

import torch
from torch import Tensor, nn

from rl_service.core.entries import RECURRENT_STATE
from rl_service.networks.cells import Cell
from rl_service.networks.inputs import Tensors

FIRST = "/first"
"""[sequence, time]: where episodes start. With it, the rows of the inputs are these sequences, one after another."""
WANTED = "/wanted"
"""The rows whose features are asked for, counted after the burn-in. By default, all."""


class RecurrentEncoder(nn.Module):
    """Gives the features of the present observation, then the cell's output."""

    def __init__(self, encoder: nn.Module, width: int, cell: Cell, burn_in: int = 0) -> None:
        """The first `burn_in` steps of a sequence only bring a stale stored state up to date."""
        super().__init__()
        self.encoder, self.cell, self.burn_in = encoder, cell, burn_in
        self.width = width + cell.width

    def step(self, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """Each row goes on from the state that it holds. Returns its features and its next state."""
        present = self.encoder(inputs)
        recalled, state = self.cell.step(present, inputs[RECURRENT_STATE])
        return torch.cat([present, recalled], 1), state

    def forward(self, inputs: Tensors) -> Tensor:
        if FIRST not in inputs:
            return self.step(inputs)[0]
        first = inputs[FIRST].t()
        length, count = first.shape
        present = self.encoder(inputs).unflatten(0, (count, length)).transpose(0, 1)
        state = inputs[RECURRENT_STATE][::length]
        if self.burn_in:
            with torch.no_grad():
                _, state = self.cell(present[: self.burn_in], state, first[: self.burn_in])
            present, first = present[self.burn_in :], first[self.burn_in :]
        recalled, _ = self.cell(present, state, first)
        features = torch.cat([present.transpose(0, 1), recalled.transpose(0, 1)], 2).flatten(0, 1)
        return features.index_select(0, inputs[WANTED]) if WANTED in inputs else features
