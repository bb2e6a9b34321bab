"""Draws an episode, with each reward's picture of its state beside the env's own frame."""

import math
import os
import sys
import time
from itertools import count
from typing import Any, NamedTuple

import cv2
import gymnasium as gym
import numpy as np
import torch

from rl_service.envs.make import make_env
from rl_service.envs.settings import EnvSettings
from rl_service.policy.actor import Actor

_MOST_FRAMES_PER_S = 25
_MOST_TILES, _MOST_TILES_PER_S, _TILE_HEIGHT = 25, 10, 144
_SMALLEST_SIDE, _LARGEST_SIDE = 240, 400
_MARGIN, _CAPTION_HEIGHT, _BACKGROUND = 8, 22, 245


class Clip(NamedTuple):
    frames: list[np.ndarray]
    """[height, width, 3] bytes."""
    fps: float


def is_drawable(settings: EnvSettings) -> bool:
    with make_env(settings) as env:
        return "rgb_array" in env.metadata.get("render_modes", ())


def make_drawing_env(settings: EnvSettings) -> gym.Env:
    # Otherwise pygame looks for a sound card and a display, and complains at length when there is none.
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    env = make_env(settings, render=True)
    model: Any = getattr(env.unwrapped, "model", None)
    if hasattr(model, "light_castshadow"):
        # Without a GPU, MuJoCo spends nearly all of a frame on shadows, reflections and multisampling.
        model.light_castshadow[:] = model.mat_reflectance[:] = 0
        quality = model.vis.quality
        quality.shadowsize, quality.offsamples, quality.numslices, quality.numstacks = 0, 0, 12, 8
    return env


def episode_frames(
    module: Any,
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
    actor = Actor(module, explore, seed, env_steps)
    starts = _starts_to_show(module)
    with make_drawing_env(env) as playing, torch.random.fork_rng(devices=[]):
        steps_per_s = playing.metadata.get("render_fps") or _MOST_FRAMES_PER_S
        stride = math.ceil(steps_per_s / (_MOST_TILES_PER_S if starts else _MOST_FRAMES_PER_S))
        most_steps = max_length_s * steps_per_s
        if not starts:
            return Clip(_play(playing, actor, seed, stride, most_steps, max_work_s), steps_per_s / stride)
        tiles = []
        for number, start in enumerate(starts):
            actor.reset(start)
            frames = _play(playing, actor, seed, stride, most_steps, max_work_s / math.sqrt(len(starts)))
            tiles.append([_captioned(_resize(frame, _TILE_HEIGHT), f"skill {number}") for frame in frames])
    return Clip(_side_by_side(tiles), steps_per_s / stride)


def _starts_to_show(module: Any) -> list[dict[str, torch.Tensor]]:
    for name, reward in module.rewards.stateful.items():
        if (states := reward.states_to_try(at_start=False)) is not None:
            return [{name: state[None]} for state in states[:_MOST_TILES]]
    return []


def _play(env: gym.Env, actor: Actor, seed: int, stride: int, most_steps: float, max_work_s: float) -> list[np.ndarray]:
    inputs = actor.see(env.reset(seed=seed)[0])
    frames = [_draw(env, actor)]
    deadline = time.monotonic() + max_work_s
    for step in count(1):
        observation, _, terminated, truncated, info = env.step(actor.choose(inputs))
        inputs = actor.see(observation, info.get("died", False))
        ends = terminated or truncated or step >= most_steps or time.monotonic() > deadline
        if ends or step % stride == 0:
            frames.append(_draw(env, actor))
        if ends:
            break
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


def _draw(env: gym.Env, actor: Actor) -> np.ndarray:
    frame = np.asarray(env.render(), np.uint8)
    longest = max(frame.shape[:2])
    zoom = _LARGEST_SIDE / longest if longest > _LARGEST_SIDE else math.ceil(_SMALLEST_SIDE / longest)
    height = round(frame.shape[0] * zoom)
    panels = {"env": frame} | _pictures(env, actor)
    if len(panels) == 1:
        return _resize(frame, height)
    return np.hstack([_captioned(_resize(panel, height), caption) for caption, panel in panels.items()])


@torch.inference_mode()
def _pictures(env: gym.Env, actor: Actor) -> dict[str, np.ndarray]:
    assert actor.memory is not None
    pictures = {}
    for name, reward in actor.module.rewards.stateful.items():
        picture = reward.picture(actor.memory[name][0])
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
