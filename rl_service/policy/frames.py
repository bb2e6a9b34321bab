"""Draws an episode, with each reward's picture of its state beside the env's own frame."""

import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import gymnasium as gym
import numpy as np
import torch

from rl_service.envs.generators import Generators
from rl_service.envs.make import make_env
from rl_service.envs.serial import SerialBatch
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.envs.step import Ending

if TYPE_CHECKING:
    from rl_service.rollout.agent import Agent
    from rl_service.rollout.collector import Collector

_MOST_FRAMES_PER_S = 25
_STEPS_AT_ONCE = 128
_MOST_TILES, _MOST_TILES_PER_S, _TILE_HEIGHT = 25, 10, 144
_SMALLEST_SIDE, _LARGEST_SIDE = 240, 400
_MARGIN, _CAPTION_HEIGHT, _BACKGROUND = 8, 22, 245


class Clip(NamedTuple):
    frames: list[np.ndarray]
    """[height, width, 3] bytes."""
    fps: float


def is_drawable(settings: EnvSettings) -> bool:
    with Generators(0), make_env(settings) as env:
        return "rgb_array" in (env.metadata.get("render_modes") or ())


@contextmanager
def drawing_env(settings: EnvSettings, seed: int) -> Iterator[gym.Env[Any, Any]]:
    with _without_screen_or_sound(), Generators(seed), make_env(settings, render=True) as env:
        _spare_mujoco(env)
        yield env


@contextmanager
def _without_screen_or_sound() -> Iterator[None]:
    """Otherwise pygame complains at length. Not SDL's `dummy` screen, under which some envs draw nothing."""
    wanted = {"SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        wanted["SDL_VIDEODRIVER"] = "offscreen"
    added = wanted.keys() - os.environ.keys()
    os.environ.update({name: wanted[name] for name in added})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def picture_of(env: gym.Env[Any, Any]) -> np.ndarray:
    """[height, width, 3] bytes, also from an env that draws in grey, with alpha, or in floats up to 1."""
    frame: Any = np.asarray(env.render())
    if frame.ndim not in (2, 3):
        raise ValueError("render() returned no picture in the mode rgb_array")
    if frame.dtype.kind in "bf" and frame.max() <= 1:
        frame = 255.0 * frame
    frame = np.atleast_3d(frame)
    return np.array(frame[..., :3] if frame.shape[2] >= 3 else frame[..., :1].repeat(3, 2), np.uint8, order="C")


def _spare_mujoco(env: gym.Env[Any, Any]) -> None:
    model: Any = getattr(env.unwrapped, "model", None)
    if hasattr(model, "light_castshadow"):
        # Without a GPU, MuJoCo spends nearly all of a frame on shadows, reflections and multisampling.
        model.light_castshadow[:] = model.mat_reflectance[:] = 0
        quality = model.vis.quality
        quality.shadowsize, quality.offsamples, quality.numslices, quality.numstacks = 0, 0, 12, 8


def episode_frames(
    module: Agent[Any],
    env: EnvSettings,
    seed: int = 0,
    explore: bool = False,
    env_steps: int = 0,
    max_length_s: float = 60.0,
    max_work_s: float = math.inf,
) -> Clip:
    """One episode in real time, cut short once it is `max_length_s` long or has taken `max_work_s` to draw.

    A policy with skills plays one episode with each, side by side, and may take longer over them.
    """
    # Late, so that checking whether an env can be drawn does not import RLlib.
    from rl_service.rollout.collector import Collector

    starts = _starts_to_show(module)
    with drawing_env(env, seed) as playing, torch.random.fork_rng(devices=[]):
        steps_per_s = playing.metadata.get("render_fps") or _MOST_FRAMES_PER_S
        stride = math.ceil(steps_per_s / (_MOST_TILES_PER_S if starts else _MOST_FRAMES_PER_S))
        work_s = max_work_s / math.sqrt(len(starts) or 1)
        clips = []
        for start in starts or [{}]:
            collector = Collector(module, _OneEpisode(playing, module.spaces, seed), seed, start)
            clips.append(_film(collector, explore, env_steps, stride, max_length_s * steps_per_s, work_s))
    if not starts:
        return Clip(clips[0], steps_per_s / stride)
    tiles = [[_captioned(_resize(frame, _TILE_HEIGHT), f"skill {i}") for frame in clip] for i, clip in enumerate(clips)]
    return Clip(_side_by_side(tiles), steps_per_s / stride)


class _OneEpisode(SerialBatch):
    """Stays at the end of its episode, so that the last frame can be drawn."""

    def __init__(self, env: gym.Env, spaces: Spaces, seed: int) -> None:
        super().__init__([env], spaces)
        self.generators.seed(seed)
        self.start_of_episode = [env.reset(seed=seed)]

    def reset_each(self, envs: Sequence[int], seeds: Sequence[int | None]) -> list[tuple[Any, ...]]:
        return list(self.start_of_episode)


def _starts_to_show(module: Agent[Any]) -> list[dict[str, torch.Tensor]]:
    for name, reward in module.rewards.stateful.items():
        if (states := reward.states_to_try(at_start=False)) is not None:
            return [{name: state[None]} for state in states[:_MOST_TILES]]
    return []


def _film(
    collector: Collector, explore: bool, env_steps: int, stride: int, most_steps: float, max_work_s: float
) -> list[np.ndarray]:
    frames, steps, is_over = [_draw(collector)], 0, False
    deadline = time.monotonic() + max_work_s

    def after_step(ending: Ending | None) -> bool:
        nonlocal steps, is_over
        steps += 1
        is_over = ending is not None or steps >= most_steps or time.monotonic() > deadline
        if is_over or steps % stride == 0:
            frames.append(_draw(collector))
        return is_over

    while not is_over:
        collector.collect(_STEPS_AT_ONCE, explore, env_steps, after_step)
    return frames


def _side_by_side(clips: list[list[np.ndarray]]) -> list[np.ndarray]:
    """A clip that ends early holds its last frame."""
    columns = math.ceil(math.sqrt(len(clips)))
    clips = clips + [[np.full_like(clips[0][0], _BACKGROUND)]] * (-len(clips) % columns)
    rows = [clips[first : first + columns] for first in range(0, len(clips), columns)]
    return [
        np.vstack([np.hstack([clip[min(t, len(clip) - 1)] for clip in row]) for row in rows])
        for t in range(max(map(len, clips)))
    ]


def _draw(collector: Collector) -> np.ndarray:
    [env] = collector.envs.envs
    frame = picture_of(env)
    longest = max(frame.shape[:2])
    zoom = _LARGEST_SIDE / longest if longest > _LARGEST_SIDE else math.ceil(_SMALLEST_SIDE / longest)
    height = round(frame.shape[0] * zoom)
    panels = {"env": frame} | _pictures(env, collector)
    if len(panels) == 1:
        return _resize(frame, height)
    return np.hstack([_captioned(_resize(panel, height), caption) for caption, panel in panels.items()])


@torch.inference_mode()
def _pictures(env: gym.Env, collector: Collector) -> dict[str, np.ndarray]:
    pictures = {}
    for name, reward in collector.agent.rewards.stateful.items():
        picture = reward.picture(collector.player.carry.states[name][0])
        if picture is None:
            continue
        if picture.ndim == 2:
            grey = 255 * np.clip(picture / max(1.0, picture.max()), 0, 1)
            pictures[f"{name} model"] = np.stack([grey.astype(np.uint8)] * 3, -1)
        elif hasattr(env.unwrapped, "draw_observation") and picture.shape == env.unwrapped.observation_space.shape:
            space: Any = env.unwrapped.observation_space
            pictures[f"{name} model"] = env.unwrapped.draw_observation(np.clip(picture, space.low, space.high))
    return pictures


def _resize(image: np.ndarray, height: int) -> np.ndarray:
    width = max(1, round(image.shape[1] * height / image.shape[0]))
    return cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA if height < len(image) else cv2.INTER_NEAREST
    )


def _captioned(image: np.ndarray, caption: str) -> np.ndarray:
    image = np.pad(image, [(_CAPTION_HEIGHT, _MARGIN), (_MARGIN, _MARGIN), (0, 0)], constant_values=_BACKGROUND)
    cv2.putText(
        image, caption, (_MARGIN, _CAPTION_HEIGHT - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (40,) * 3, 1, cv2.LINE_AA
    )
    return image
