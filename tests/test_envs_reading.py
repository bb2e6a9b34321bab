"""How each kind of observation is read, and what the networks then get."""

import json
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text

import rl_service
from rl_service.envs.make import probe_spaces
from rl_service.envs.reading import describe_parts, explain, left_out
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.errors import SettingError
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Inputs
from rl_service.spec.load import Options, load_experiments
from rl_service.store.location import Location
from rl_service.store.output import trial_folders


def parts_of(space, **settings):
    return describe_parts(space, EnvSettings(id="any", **settings))


def inputs_of(space, value, **settings):
    [part] = (parts := parts_of(space, **settings)).values()
    return Inputs(parts)({"obs": torch.from_numpy(np.array([value], part.dtype))})


@pytest.mark.parametrize(
    ("space", "read_as", "words"),
    [
        (Box(0, 255, (84, 84), np.uint8), {}, "an image of 84 x 84 with 1 channel, divided by 255"),
        (Box(0, 255, (4, 32, 24, 3), np.uint8), {}, "an image of 32 x 24 with 12 channels, divided by 255"),
        (Box(0, 255, (2, 4, 3, 32, 32), np.uint8), {}, "an image of 32 x 32 with 24 channels, divided by 255"),
        (Box(0, 255, (32, 32, 3), np.float32), {}, "an image of 32 x 32 with 3 channels, divided by 255"),
        (Box(0, 4095, (32, 32), np.uint16), {}, "an image of 32 x 32 with 1 channel, divided by 4095"),
        (Box(0, 1, (16, 16, 20), np.bool_), {}, "an image of 16 x 16 with 20 channels, unscaled"),
        (Box(-np.inf, np.inf, (3, 64, 64)), {}, "an image of 64 x 64 with 3 channels, unscaled"),
        (Box(-np.inf, np.inf, (20, 16)), {}, "a table of 20 x 16 numbers, unscaled"),
        (Box(-np.inf, np.inf, (4, 20, 16)), {}, "a table of 4 x 20 x 16 numbers, unscaled"),
        (Box(0, 5000, (20, 20)), {}, "a table of 20 x 20 numbers, divided by their bounds"),
        (Box(0, 10, (5, 5), np.uint8), {}, "a grid of 5 x 5 categories with 11 codes, one-hot"),
        (Box(-1, 1, (19, 19), np.int8), {}, "a grid of 19 x 19 categories with 3 codes, one-hot, through convolutions"),
        (Box(0, 10, (5,), np.uint8), {}, "5 numbers, divided by 10"),
        (Discrete(4), {}, "a category with 4 codes, one-hot"),
        (Box(0, 1, (20, 16)), "numbers", "a table of 20 x 16 numbers, unscaled"),
        (Box(0, 9, (8, 8), np.uint8), "image", "an image of 8 x 8 with 1 channel, divided by 9"),
        (Box(0, 500, (2,)), {"obs": {"kind": "numbers", "scale": 0.5}}, "2 numbers, divided by 2"),
        (MultiDiscrete([900, 900]), "numbers", "2 numbers, divided by their bounds"),
    ],
)
def test_a_space_is_read_for_what_it_is(space, read_as, words):
    parts = parts_of(space, read_as=read_as, frame_stack=1)
    assert explain(Spaces(parts, Discrete(2), None), normalized=False) == [f"'obs' is read as {words}"]
    inputs = Inputs(stacked := parts_of(space, read_as=read_as, frame_stack=2))
    encoder = Encoder(inputs)
    assert encoder(inputs({"obs": torch.from_numpy(stacked["obs"].blank(3))})).shape == (3, encoder.width)


def test_stacked_colour_frames_become_channels_in_order():
    frames = np.random.default_rng(0).integers(256, size=(2, 16, 20, 3))
    image = inputs_of(Box(0, 255, frames.shape, np.uint8), frames)["image/obs"][0]
    assert image.tolist() == [frames[time, :, :, colour].tolist() for time in range(2) for colour in range(3)]


def test_a_large_grid_becomes_a_plane_for_each_code():
    board = np.random.default_rng(0).integers(-1, 2, size=(16, 16))
    planes = inputs_of(Box(-1, 1, board.shape, np.int8), board)["image/obs"][0]
    assert planes.tolist() == [(board == code).tolist() for code in (-1, 0, 1)]


def test_only_wide_bounds_divide_numbers():
    space = Box(np.float32([-800, -8, -np.inf, 0]), np.float32([400, 8, np.inf, 1e30]))
    assert inputs_of(space, [200, 4, 4, 4])["vector"].tolist() == [[0.25, 4, 4, 4]]


def test_text_is_left_out_with_a_line():
    spaces = probe_spaces(EnvSettings(id="MiniGrid-Empty-5x5-v0"))
    assert {name: part.width for name, part in spaces.parts.items()} == {"direction": 4, "image": 7 * 7 * 3 * 11}
    assert left_out(spaces)[0].startswith("'mission' is text, and is left out")


@pytest.mark.parametrize(
    ("space", "read_as", "words"),
    [
        (Dict(words=Text(5)), {}, "only text"),
        (Box(0, 1, (5,)), "image", "no height and width"),
        (Box(0, np.inf, (5,)), "categories", "env.categories"),
        (Dict(board=Box(0, 1, (5, 5))), "image", "no entry 'obs'.*board"),
    ],
)
def test_a_reading_that_cannot_be_is_refused(space, read_as, words):
    with pytest.raises(SettingError, match=words):
        parts_of(space, read_as=read_as)


@pytest.fixture
def old_returns(tmp_path, monkeypatch):
    """Commit 3491ec8 made these trials, and gave these returns for `evaluate(episodes=3, seed=1)`."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).parent / "data/format1_readings.tar.xz") as archive:
        archive.extractall(tmp_path)
    return json.loads(Path("returns.json").read_text())


def test_format_1_trials_keep_the_reading_that_they_trained_with(old_returns):
    for folder, expected in old_returns.items():
        assert rl_service.evaluate(folder, episodes=3, seed=1)["task_return"].tolist() == pytest.approx(expected, 1e-4)
    [folder] = (name for name in old_returns if "byte_grid" in name)
    rl_service.export(folder, "policy.onnx")
    board = np.arange(25, dtype=np.uint8).reshape(5, 5) % 11
    [action] = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": board[None]})
    assert action[0] == pytest.approx(rl_service.load_policy(folder)(board), abs=1e-6)


OLD_PPO_DEFAULTS = ["algorithm.normalize_values=false", "algorithm.initial_log_std=0"]


def test_only_those_whose_reading_is_the_same_pass_for_todays_trials(old_returns):
    [experiment] = load_experiments(["boxes.yaml"], Options(None, OLD_PPO_DEFAULTS))
    found = {trial.variant for trial, folder in trial_folders(Location.of("rl_results"), experiment) if folder.exists()}
    assert found == {"wide_normalized", "bytes"}
    assert list(rl_service.results("boxes.yaml")["state"]) == ["finished"] * 6
