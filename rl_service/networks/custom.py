"""Users' own encoders, which take the place of the built-in one in the policy and its critics."""

from typing import Any, ClassVar

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from rl_service import plugins
from rl_service.envs.spaces import Part
from rl_service.errors import InputError, SettingError
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.moments import RunningMoments
from rl_service.settings import Settings, first_fault

EncoderSettings = Settings


class CustomEncoder(nn.Module):
    """Override `setup` and `forward`."""

    Settings: ClassVar[type[EncoderSettings]] = EncoderSettings

    def __init__(self, settings: Any, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__()
        self.settings, self.shapes = settings, shapes
        self.setup()

    def setup(self) -> None:
        """Creates the layers. `self.shapes` has the shape of each entry of the observation."""

    def forward(self, obs: Tensors) -> Tensor:
        """From each entry's [batch, *shape] values to [batch, width] features."""
        raise NotImplementedError


def encoder_class(reference: str) -> type[CustomEncoder]:
    if ":" not in reference:
        raise InputError(f"should name a class, as in my_nets.py:Name, not '{reference}'")
    found = plugins.load(reference)
    if not (isinstance(found, type) and issubclass(found, CustomEncoder)):
        raise InputError(f"{reference} must be a subclass of rl_service.networks.CustomEncoder")
    return found


def resolve_encoder(section: Any) -> dict[str, Any] | None:
    """Fills in defaults. The result is plain data, with the class under `name`."""
    if section is None:
        return None
    values = dict(section) if isinstance(section, dict) else {"name": section}
    if not isinstance(name := values.pop("name", None), str):
        raise ValueError("should be file.py:Name, or a mapping with that as its name")
    try:
        return {"name": name} | encoder_class(name).Settings.model_validate(values).as_data()
    except ValidationError as error:
        raise first_fault(error) from error


class CustomInputs(Inputs):
    """Leaves the env's parts in their own shapes: categories as whole numbers, and the rest as floats."""

    def __init__(self, env_parts: dict[str, Part], parts: dict[str, Part], normalize: bool) -> None:
        super().__init__({name: part for name, part in parts.items() if name not in env_parts}, normalize)
        self.env_parts = env_parts
        self.standardized = [n for n, p in env_parts.items() if normalize and p.kind == "vector" and p.standardize]
        self.part_moments = nn.ModuleList(RunningMoments(*env_parts[n].stacked_shape) for n in self.standardized)

    def update(self, obs: Tensors) -> None:
        super().update(obs)
        for name, moments in zip(self.standardized, self.part_moments, strict=True):
            assert isinstance(moments, RunningMoments)
            moments.update(obs[name])

    def forward(self, obs: Tensors) -> Tensors:
        own = {name: obs[name] for name in self.env_parts}
        for name, moments in zip(self.standardized, self.part_moments, strict=True):
            own[name] = moments(own[name].float(), self.limit)
        return super().forward(obs) | {f"own/{name}": x for name, x in own.items()}


class WithAddedInputs(nn.Module):
    """The user's features, then what rewards and memory add to the policy's input."""

    def __init__(self, section: dict[str, Any], inputs: CustomInputs) -> None:
        super().__init__()
        values = dict(section)
        cls = encoder_class(name := values.pop("name"))
        self.parts = inputs.env_parts
        self.own = cls(cls.Settings.model_validate(values), {n: part.stacked_shape for n, part in self.parts.items()})
        # Layers such as dropout are switched on only for updates.
        self.eval()
        with torch.no_grad():
            features = self({f"own/{n}": torch.from_numpy(part.blank(3)) for n, part in self.parts.items()})
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 3:
            found = list(features.shape) if isinstance(features, Tensor) else f"a {type(features).__name__}"
            raise SettingError("algorithm.encoder", f"{name} must return [batch, width], and for 3 rows gave {found}")
        self.width = features.shape[1] + inputs.width

    def forward(self, inputs: Tensors) -> Tensor:
        obs = {name: inputs[f"own/{name}"] for name in self.parts}
        features: Tensor = self.own(
            {n: x.long() if self.parts[n].kind == "category" else x.float() for n, x in obs.items()}
        )
        return torch.cat([features, inputs["vector"]], 1) if "vector" in inputs else features
