"""ViZDoom, on its real engine."""

import gc
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from vizdoom import GameVariable

from rl_service.envs.make import make_env
from rl_service.envs.settings import EnvSettings
from rl_service.errors import TransientError

HOME, COVER, LINE = (f"rl_service/{name}-v0" for name in ("MyWayHome", "TakeCover", "DefendTheLine"))
STOCK = "VizdoomBasic-v1"


def make(env_id, render=False, **kwargs):
    return make_env(EnvSettings(id=env_id, kwargs=kwargs), render)


def play(env, seed, steps):
    env.action_space.seed(seed)
    return np.array([env.reset(seed=seed)[0], *(env.step(env.action_space.sample())[0] for _ in range(steps))])


def engine_of(instance, parent=None):
    (engine,) = (
        child for child in psutil.Process(parent).children() if is_alive(child) and instance in child.cmdline()
    )
    return engine


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def assert_nothing_left(tmp_path, monkeypatch):
    """The working folder and the folder for temporary files are one, so that both are checked."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def check(engine, instance):
        for _ in range(600):
            if not is_alive(engine) and not os.listdir(tmp_path):
                break
            time.sleep(0.05)
        assert not is_alive(engine)
        assert os.listdir(tmp_path) == []
        assert list(Path("/dev/shm").glob(f"*{instance}*")) == []

    return check


@pytest.mark.parametrize(("spawn", "pose"), [("sparse", (240, -176, 1.8)), ("very_sparse", (544, -672, 180))])
def test_sparse_spawns_are_the_papers(spawn, pose):
    with make(HOME, spawn=spawn) as env:
        for seed in range(20):
            env.reset(seed=seed)
            assert env.unwrapped.pose()[:2] == pytest.approx(pose[:2], abs=0.1)
            assert env.unwrapped.pose()[2] == pytest.approx(pose[2], abs=3.7)
            for _ in range(5):
                env.step(1 + seed % 3)


def test_dense_spawns_cover_the_map():
    with make(HOME) as env:
        spots = set()
        for seed in range(150):
            env.reset(seed=seed)
            spots.add(env.unwrapped.pose()[:2])
    assert len(spots) == 17


def test_the_vest_ends_the_episode_on_the_last_real_frame():
    with make(HOME, spawn="sparse") as env:
        before, _ = env.reset(seed=0)
        env.unwrapped.game.send_game_command("warp 1040 -352")
        for _ in range(20):
            obs, reward, terminated, truncated, info = env.step(1)
            if terminated:
                break
            assert reward == 0
            before = obs
    assert (reward, terminated, truncated) == (1, True, False)
    assert info["episode_metrics"] == {"success": True, "cells_visited": 1}
    assert obs.any() and (obs == before).all()


@pytest.mark.parametrize("action", [0, 1])
def test_a_timeout_is_a_truncation(action):
    with make(HOME, spawn="sparse") as env:
        env.reset(seed=0)
        steps = [env.step(action) for _ in range(525)]
    assert [step[2:4] for step in steps] == [(False, False)] * 524 + [(False, True)]
    assert (steps[-1][4]["episode_metrics"].pop("cells_visited") > 1) == bool(action)
    assert steps[-1][0].any() and steps[-1][4]["episode_metrics"] == {"success": False}


def test_noise_fills_a_fixed_part_of_the_frame():
    with make(HOME, spawn="sparse", noise=True) as env:
        env.reset(seed=0)
        changing = np.ptp([env.step(0)[0] for _ in range(30)][20:], axis=0) > 0
    assert changing[25:].all() and changing[:, 40:].all()
    assert not changing[:25, :40].any()


@pytest.mark.parametrize(
    ("env_id", "kwargs"), [(HOME, {}), (HOME, {"spawn": "very_sparse", "noise": True}), (COVER, {}), (LINE, {})]
)
def test_a_seed_repeats_an_episode_whatever_came_before(env_id, kwargs):
    with make(env_id, size=[30, 40], **kwargs) as env:
        first, other, again = play(env, 1, 200), play(env, 2, 33), play(env, 1, 200)
    assert first.shape == (201, 30, 40) and (first[:34] != other).any()
    np.testing.assert_array_equal(first, again)


@pytest.mark.parametrize("env_id", [COVER, LINE])
def test_the_game_restarts_at_a_death_and_damage_adds_up(env_id):
    with make(env_id) as env:
        env.reset(seed=0)
        frames, rewards, terminated, truncated, infos = zip(*(env.step(0) for _ in range(500)), strict=True)
        health = env.unwrapped.game.get_game_variable(GameVariable.HEALTH)
    deaths = np.flatnonzero([info["died"] for info in infos])
    damage = np.array([info["episode_metrics"]["damage"] for info in infos])
    assert not any(terminated) and np.flatnonzero(truncated).tolist() == [499]
    assert all(frame.any() for frame in frames)
    assert len(deaths) == infos[-1]["episode_metrics"]["deaths"] == -sum(rewards) > 1
    assert infos[-1]["episode_metrics"]["survival_time"] == deaths[0]
    assert (np.diff(damage[deaths], prepend=0) >= 100).all()
    assert damage[-1] - damage[deaths[-1]] == 100 - health


def test_a_stock_env_times_out_on_a_real_frame():
    with make(STOCK, render=True, frame_skip=10) as env:
        env.reset(seed=0)
        steps = [env.step(0) for _ in range(30)]
        assert env.render().any()
    assert [step[2:4] for step in steps] == [(False, False)] * 29 + [(False, True)]
    assert steps[-1][0]["screen"].any()


@pytest.mark.parametrize("env_id", [COVER, STOCK])
@pytest.mark.parametrize("how", ["close", "collect", "crash"])
def test_an_env_leaves_nothing_behind(env_id, how, assert_nothing_left):
    env = make(env_id)
    env.reset(seed=0)
    instance = env.unwrapped.game.get_instance_id()
    engine = engine_of(instance)
    if how == "close":
        env.close()
    elif how == "collect":
        del env
        gc.collect()
    else:
        engine.kill()
        with pytest.raises(TransientError, match="engine"):
            env.step(0)
    assert_nothing_left(engine, instance)


@pytest.mark.parametrize("killed", [False, True])
def test_a_process_leaves_nothing_behind(killed, assert_nothing_left):
    code = (
        f"import gymnasium, rl_service.envs; env = gymnasium.make('{COVER}'); env.reset();"
        "print(env.unwrapped.game.get_instance_id(), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        instance = parent.stdout.readline().decode().strip()
        engine = engine_of(instance, parent.pid)
        if killed:
            parent.kill()
        else:
            parent.communicate(b"\n")
    assert parent.returncode == (-signal.SIGKILL if killed else 0)
    assert_nothing_left(engine, instance)
