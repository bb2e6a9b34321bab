"""An agent with networks. It builds their inputs and their encoder as the spec asks."""

import copy
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from rl_service.algorithms.settings import NetworkSettings
from rl_service.core.entries import PREVIOUS_ACTION, RECURRENT_STATE
from rl_service.envs.spaces import Part
from rl_service.errors import SettingError
from rl_service.networks.cells import CELLS
from rl_service.networks.custom import CustomInputs, WithAddedInputs
from rl_service.networks.encoder import HAS_BFLOAT16, Encoder, use_bfloat16
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.recurrent import RecurrentEncoder
from rl_service.rollout.agent import Agent

type AnyEncoder = Encoder | WithAddedInputs | RecurrentEncoder


def frozen_copy[N: nn.Module](network: N) -> N:
    """For a target network."""
    return copy.deepcopy(network).requires_grad_(False)


def _is_pixels(parts: Collection[Part]) -> bool:
    """Whether they hold an image, and nothing finer than the bytes and categories that survive bfloat16."""
    amounts = [part for part in parts if part.kind in ("image", "vector")]
    return any(part.kind == "image" for part in amounts) and all(part.dtype.itemsize == 1 for part in amounts)


class NetworkAgent[S: NetworkSettings](Agent[S]):
    """Override `build_networks` and `head`. The encoder brings memory and a user's own network with it."""

    def build(self) -> None:
        settings = self.settings
        if settings.recurrent:
            state_width = CELLS[settings.recurrent].num_states * settings.recurrent_size
            self.memory_parts = {
                RECURRENT_STATE: Part.control(state_width, "float32"),
                PREVIOUS_ACTION: Part.vector(self.actions.width, fixed_deviation=1),
            }
            self.parts |= self.memory_parts
        normalize = settings.normalize_observations
        self.inputs = (
            CustomInputs(self.spaces.parts, self.parts, normalize)
            if settings.encoder
            else Inputs(self.parts, normalize)
        )
        self._encoders: list[AnyEncoder] = []
        self.build_networks()
        if settings.precision == "auto":
            self.in_bfloat16 = HAS_BFLOAT16 and settings.suits_bfloat16 and _is_pixels(self.parts.values())
            # A reward's networks measure small errors, which rounding could swamp.
            networks = [child for child in self.children() if child is not self.rewards]
        else:
            self.in_bfloat16, networks = settings.precision == "bfloat16", [self]
        for network in networks if self.in_bfloat16 else ():
            use_bfloat16(network)

    def build_networks(self) -> None:
        raise NotImplementedError

    @property
    def may_record(self) -> bool:
        return super().may_record and not self.settings.encoder

    def make_encoder(self) -> AnyEncoder:
        """The first that is made is the one that acts."""
        settings, inputs = self.settings, self.inputs
        encoder: AnyEncoder
        if isinstance(inputs, CustomInputs) and settings.encoder:
            encoder = WithAddedInputs(settings.encoder, inputs)
        else:
            encoder = Encoder(inputs)
        if settings.recurrent:
            if self._encoders:
                raise SettingError("algorithm.recurrent", f"{settings.name} has two encoders, and one stored state")
            cell = CELLS[settings.recurrent](encoder.width, settings.recurrent_size)
            encoder = RecurrentEncoder(encoder, encoder.width, cell, getattr(settings, "burn_in_len", 0))
        self._encoders.append(encoder)
        return encoder

    def set_training(self, is_updating: bool) -> None:
        for encoder in self._encoders if self.settings.encoder else ():
            encoder.train(is_updating)

    def update_statistics(self, obs: Tensors) -> None:
        self.inputs.update(obs)

    def encode(self, obs: Tensors) -> tuple[Tensor, Tensor | None]:
        encoder, inputs = self._encoders[0], self.inputs(obs)
        return encoder.step(inputs) if isinstance(encoder, RecurrentEncoder) else (encoder(inputs), None)

    def _forward_train(self, batch: Any, **kwargs: Any) -> Any:
        """What the Learner's loss gets as `fwd_out`. A loss may also call the networks by itself."""
        return None
