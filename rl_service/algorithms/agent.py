"""An agent with networks. It builds their inputs and their encoder as the spec asks."""

import copy
from typing import Any

from torch import Tensor, nn

from rl_service.algorithms.settings import NetworkSettings
from rl_service.core.entries import PREVIOUS_ACTION, RECURRENT_STATE
from rl_service.envs.spaces import Part
from rl_service.errors import SettingError
from rl_service.networks.cells import CELLS
from rl_service.networks.custom import CustomInputs, WithAddedInputs
from rl_service.networks.encoder import Encoder, use_bfloat16
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.recurrent import RecurrentEncoder
from rl_service.rollout.agent import Agent

type AnyEncoder = Encoder | WithAddedInputs | RecurrentEncoder


def frozen_copy[N: nn.Module](network: N) -> N:
    """For a target network."""
    return copy.deepcopy(network).requires_grad_(False)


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
        if settings.precision == "bfloat16":
            use_bfloat16(self)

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
