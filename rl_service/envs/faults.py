"""Catches an env that goes wrong in mid-run, and names the step and the value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl_service.envs.spaces import Arrays, Part

# Many envs stray a little past their bounds, and no harm comes of it.
_TOLERATED_SPANS = 10
_LARGEST = float(np.finfo(np.float32).max)


class EnvFault(ValueError):
    """An env gave a value that training cannot use."""


class Watch:
    """Counts a batch's steps, so that a fault can say when it came."""

    def __init__(self, parts: dict[str, Part], num_envs: int, first: int = 0) -> None:
        """`first` is the number of the batch's first env, if it is a share of a larger one."""
        self.parts, self.first = parts, first
        self.limits = {name: _limits(part) for name, part in parts.items()}
        self.steps, self.started = 0, [0] * num_envs

    def restart(self, envs: Sequence[int]) -> None:
        for env in envs:
            self.started[env] = self.steps

    def stack(self, envs: Sequence[int], observations: Sequence[Any]) -> Arrays:
        """As `Spaces.stack`, for observations that have yet to be checked."""
        arrays = {}
        for name, part in self.parts.items():
            try:
                values = [part.pick(observation) for observation in observations] if part.route else observations
            except LookupError, TypeError:
                raise self.fault(envs[0], f"an observation lacks '{name}', which its space declares") from None
            arrays[name] = self.admit(envs, name, values)
        return arrays

    def admit(self, envs: Sequence[int], name: str, values: Any) -> np.ndarray:
        """Checked before the cast, which would turn 300 or NaN into a plausible byte."""
        part, (low, high) = self.parts[name], self.limits[name]
        try:
            batch = np.array(values)
        except ValueError:
            batch = np.empty(0)
        if batch.shape[1:] != part.shape or len(batch) != len(envs) or batch.dtype.kind not in "biuf":
            rows = (row for row in zip(envs, values, strict=False) if not _has_shape(row[1], part.shape))
            env, value = next(rows, (envs[0], values))
            raise self.fault(
                env, f"the observation '{name}' should be numbers of shape {part.shape}, not {_show(value)}"
            )
        is_any_byte = batch.dtype == np.uint8 and np.ndim(high) == 0 and high >= 255 and low <= 0
        if not is_any_byte and not (within := (batch >= low) & (batch <= high)).all():
            row, *place = (int(index) for index in np.argwhere(~within)[0])
            value, entry = batch[row, *place], f"'{name}'{place or ''}"
            if not math.isfinite(value):
                raise self.fault(envs[row], f"the observation {entry} is {_word(value)}")
            bounds = f"[{part.low[*place]:g}, {part.high[*place]:g}]"
            cure = "Correct the env, or widen its observation_space."
            raise self.fault(envs[row], f"the observation {entry} is {value:g}, far outside its space {bounds}", cure)
        return batch.astype(part.dtype, copy=False)

    def check_rewards(self, rewards: Any) -> None:
        if not math.isfinite(rewards.sum() if isinstance(rewards, np.ndarray) else sum(rewards)):
            env = int(np.isfinite(rewards).argmin())
            raise self.fault(env, f"the reward is {_word(rewards[env])}")

    def metrics(self, env: int, info: Mapping[str, Any]) -> dict[str, float]:
        """Of an episode that has ended. None or NaN means that this episode has no such figure."""
        if not info:
            return {}
        given = info.get("episode_metrics", {})
        if not isinstance(given, Mapping):
            raise self.fault(env, f"info['episode_metrics'] should map names to numbers, and is {_show(given)}")
        success = info.get("is_success", info.get("success"))
        if success is not None and _is_one_number(success):
            given = {"success": success, **given}
        metrics = {}
        for name, value in given.items():
            if value is not None and not isinstance(value, int | float):
                if not _is_one_number(value):
                    cure = "Report one number for each name, such as a mean."
                    raise self.fault(env, f"info['episode_metrics']['{name}'] is {_show(value)}", cure)
                value = np.asarray(value).item()
            if value is not None and not math.isnan(value):
                metrics[str(name)] = float(value)
        return metrics

    def fault(self, env: int, what: str, cure: str = "") -> EnvFault:
        step = self.steps - self.started[env]
        when = f"at step {step:,} of an episode" if step else "at a reset"
        return EnvFault(f"{what}, {when}, after {self.steps:,} steps of env copy {self.first + env}. {cure}".strip())


def _limits(part: Part) -> tuple[Any, Any]:
    low, high = part.low, part.high
    if part.kind != "category":
        with np.errstate(over="ignore"):
            slack = _TOLERATED_SPANS * np.where(high > low, high - low, 1)
            low, high = low - slack, high + slack
        least, most = (0, 255) if part.dtype == np.uint8 else (-_LARGEST, _LARGEST)
        low, high = np.clip(low, least, most), np.clip(high, least, most)
    # Comparing with one number is much quicker than with an array of another type.
    return (float(low.min()), float(high.max())) if np.ptp(low) == np.ptp(high) == 0 else (low, high)


def _has_shape(value: Any, shape: tuple[int, ...]) -> bool:
    try:
        return np.shape(value) == shape and np.asarray(value).dtype.kind in "biuf"
    except ValueError:
        return False


def _is_one_number(value: Any) -> bool:
    return any(_has_shape(value, (1,) * rank) for rank in range(3))


def _show(value: Any) -> str:
    shape = f" of shape {value.shape}" if isinstance(value, np.ndarray) else ""
    return f"{' '.join(repr(value).split()):.120}{shape}"


def _word(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:g}, which is not finite"
