"""What is read from an env's `info`: the figures of an episode, and the entries that rewards have named."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rl_service.envs.spaces import Arrays
from rl_service.errors import InputError, suggest

type InfoKeys = dict[str, Any]
"""Each name, with the value to use on steps that lack it, or None if every step must have it."""


def info_rows(keys: InfoKeys, infos: Sequence[dict[str, Any]]) -> Arrays:
    """From one `info` for each env."""
    return {key: _floats(key, [_entry(info, key, default) for info in infos]) for key, default in keys.items()}


def info_columns(keys: InfoKeys, info: dict[str, Any], num_envs: int) -> Arrays:
    """From a vector env's `info`."""
    return {k: _floats(k, _entry(info, k, None if x is None else [x] * num_envs)) for k, x in keys.items()}


def _entry(info: dict[str, Any], key: str, default: Any) -> Any:
    if key not in info and default is None:
        raise InputError(
            f"a reward reads info['{key}'], which a step lacks. {suggest(key, map(str, info))} "
            f"If only some steps have it, give a value for the others, as in info_keys = {{'{key}': 0}}."
        )
    return info.get(key, default)


def _floats(key: str, values: Any) -> np.ndarray:
    try:
        return np.array(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"a reward reads info['{key}'], which should hold numbers of one shape: {error}") from error
