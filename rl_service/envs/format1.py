"""How release 0.1 read observations, as settings, so that the trials that it stored are rebuilt as they were."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_service import plugins
from rl_service.envs.describe import describe, holds_minigrid_codes
from rl_service.envs.generators import Generators
from rl_service.envs.make import make_env
from rl_service.envs.reading import SMALLEST_IMAGE_SIDE
from rl_service.envs.settings import EnvSettings, Reading
from rl_service.envs.spaces import Part

_known: dict[Any, dict[str, Any]] = {}


def as_trained(env: EnvSettings, normalized: bool) -> EnvSettings:
    """Returns `env` itself if nothing is read differently now. `normalized` is `normalize_observations`."""
    if (key := (repr(env), normalized, plugins.folder())) not in _known:
        _known[key] = _settings_then(env, normalized)
    return env.model_copy(update=_known[key]) if _known[key] else env


def _settings_then(env: EnvSettings, normalized: bool) -> dict[str, Any]:
    with Generators(0), make_env(env) as built:
        spaces, observations, minigrid = describe(built, env), built.observation_space, holds_minigrid_codes(built, env)
    readings = {}
    for name, part in spaces.parts.items():
        space = part.pick(observations)
        if not isinstance(space, gym.spaces.Box) or name in env.categories or (minigrid and len(part.shape) == 3):
            continue
        if not _agrees(part, then := _reading_then(space), normalized):
            readings[name] = then
    # Masks were not obeyed.
    return ({"read_as": readings} if readings else {}) | ({"action_mask": False} if spaces.mask else {})


def _reading_then(space: Any) -> Reading:
    shape = space.shape
    scale = 1 / 255 if space.dtype == np.uint8 and space.high.max() > 1 else 1.0
    if len(shape) not in (2, 3) or sorted(shape)[-2] < SMALLEST_IMAGE_SIDE:
        return Reading(kind="numbers", scale=scale)
    return Reading(kind="image", scale=scale, height_axis=int(len(shape) == 3 and shape[2] >= shape[0]))


def _agrees(part: Part, then: Reading, normalized: bool) -> bool:
    kind = "image" if then.kind == "image" else "vector"
    is_divided = part.units is not None and not normalized
    return (part.kind, part.scale, part.axis) == (kind, then.scale, then.height_axis) and not is_divided
