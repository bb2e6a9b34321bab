import os
import subprocess
import sys

import imageio.v2 as imageio
import numpy as np
import pytest

import rl_service
from rl_service.cli import main
from rl_service.errors import InputError
from rl_service.policy.frames import episode_frames
from rl_service.policy.video import record_trial_video, rendering_faults
from rl_service.rewards.states import read_states
from rl_service.seeding import derive_seed
from rl_service.store.checkpoints import Snapshots
from tests.helpers import module_of, trial_of
from tests.recorded import Recorded, train

TETRIS = {"env": {"id": "rl_service/Tetris-v0"}, "rewards": {"smirl": {"density": "bernoulli"}}}
BLIND_ENV = """
import gymnasium as gym
from toys import Toy

class Blind(Toy):
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        raise RuntimeError("no OpenGL context")
"""


@pytest.fixture(scope="module")
def cartpole(ray_cluster, tmp_path_factory):
    algorithm = {"name": "ppo", "lr": 3e-3, "train_batch_size": 512, "minibatch_size": 128}
    spec = {"algorithm": algorithm, "stop": {"env_steps": 6144}, "evaluation": {"interval": 512, "episodes": 2}}
    return train(tmp_path_factory.mktemp("cartpole"), smoke=False, **spec)


@pytest.fixture(scope="module")
def tetris(ray_cluster, tmp_path_factory):
    return train(tmp_path_factory.mktemp("tetris"), **TETRIS)


def play_by_hand(policy, seed):
    policy.reset()
    with policy.make_env() as env:
        observation, info = env.reset(seed=seed)
        observations, ended = [observation], False
        while not ended:
            observation, _, terminated, truncated, info = env.step(policy(observation, info.get("died", False)))
            observations.append(observation)
            ended = terminated or truncated
    return np.array(observations)


def test_a_snapshot_gives_what_training_logged_at_its_step(cartpole):
    for row in (cartpole.rows()[0], cartpole.rows()[-1]):
        step = row["env_steps"]
        episodes = rl_service.evaluate(str(cartpole.root), step, seed=derive_seed(0, "evaluation", step))
        assert (len(episodes), episodes["task_return"].mean()) == (2, row["eval/task_return"])
    assert cartpole.rows()[0]["eval/task_return"] != cartpole.rows()[-1]["eval/task_return"]


def test_sampling_differs_from_greedy_and_follows_the_seed(cartpole):
    def lengths(**options):
        return list(rl_service.evaluate(str(cartpole.root), 512, episodes=5, **options)["length"])

    assert lengths(explore=True) == lengths(explore=True) != lengths(explore=True, seed=1)
    assert lengths(explore=True) != lengths()


def test_the_callable_policy_plays_as_evaluation_does(ray_cluster, tmp_path):
    env = {"id": "Pendulum-v1", "max_episode_steps": 30, "frame_stack": 3}
    run = str(train(tmp_path, env=env, rewards={"smirl": {}}, evaluation={"video": False}).root)
    rl_service.evaluate(run, episodes=1, save_states=tmp_path / "states.npy")
    policy, env_seed = rl_service.load_policy(run), derive_seed(derive_seed(0, "envs"), 0)
    for _ in range(2):
        assert play_by_hand(policy, env_seed) == pytest.approx(np.load(tmp_path / "states.npy"), abs=1e-5)
    with pytest.raises(ValueError, match=r"shape \(3,\), not \(2,\)"):
        policy(np.zeros(2))


def test_the_evaluate_command_prints_films_and_saves_states(tetris, tmp_path, capsys):
    video, states = tmp_path / "play.gif", tmp_path / "states.csv"
    options = ["--episodes", "2", "--explore", "--video", str(video), "--save-states", str(states)]
    assert main(["evaluate", str(tetris.root), *options]) == 0
    printed = capsys.readouterr().out
    assert "sampled, 2 episodes" in printed and "eval/deaths" in printed
    assert len(imageio.mimread(video)) == 101
    parts = rl_service.load_policy(str(tetris.root)).module.rewards.spaces.parts
    assert read_states(states, parts)["obs"].shape == (2 * 101, 41)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "--step", "7"], "no snapshot at step 7. Choose from: 512"),
        (["evaluate", "--skill", "1"], "has no reward with a skill. Its rewards are: smirl."),
        (["evaluate", "--video", "play.txt"], "should end in .mp4 or .gif"),
        (["evaluate", "--save-states", "missing/states.npy"], "a folder that exists"),
        (["export", "policy.pt"], "should end in .onnx"),
    ],
)
def test_bad_options_are_explained(tetris, capsys, arguments, message):
    assert main([arguments[0], str(tetris.root), *arguments[1:]]) == 2
    assert message in capsys.readouterr().err


def test_an_unknown_or_ambiguous_run_names_the_choices(tmp_path):
    recorded = Recorded(tmp_path, seeds=2)
    for seed in range(2):
        recorded.log(f"default/seed={seed}", {100: 0}).mlflow_link.write_json({"run_ids": [f"abc{seed}" * 8]})
    for run, message in (("abc", "matches several runs"), ("fff", "no run in")):
        with pytest.raises(InputError, match=rf"{message}.*abc0abc0 \(spec: default/seed=0\), abc1abc1"):
            rl_service.load_policy(run, output=str(recorded.output))


def test_a_skill_can_be_chosen(ray_cluster, tmp_path):
    env = {"id": "toys.py:Matching"}
    run = str(train(tmp_path, env=env, rewards={"diayn": {"num_skills": 3}}).root)
    policy = rl_service.load_policy(run, skill=2)
    policy(np.zeros(2))
    assert policy.player.carry.states["diayn"].tolist() == [[0, 0, 1]]
    with pytest.raises(InputError, match="numbered from 0 to 2"):
        rl_service.load_policy(run, skill=3)


def test_a_method_without_a_policy_says_so(tmp_path):
    recorded = Recorded(tmp_path, env={"id": "rl_service/SlipperyMaze-v0"}, algorithm={"name": "q_learning"})
    with pytest.raises(InputError, match="leaves no policy"):
        rl_service.load_policy(str(recorded.log("default/seed=0", {100: 0}).root))


def test_a_trial_ends_with_a_video_that_shows_the_density_beside_the_board(tetris):
    assert [file.name for file in tetris.artifacts.children()] == ["video.mp4"]
    frames = imageio.mimread(tetris.artifacts.path + "/video.mp4")
    assert len(frames) == 101

    policy = rl_service.load_policy(str(tetris.root))
    boards = play_by_hand(policy, seed=0)
    clip = episode_frames(policy.module, policy.run.trial.settings.env, seed=0, max_length_s=0.2)
    with policy.make_env() as env:
        board, mean = (env.unwrapped.draw_observation(x) for x in (boards[2], boards[:3].mean(0)))
    left, right = np.split(clip.frames[2][22:-8], 2, 1)
    assert (left[:, 8:-8] == board).all()
    assert np.abs(right[:, 8:-8].astype(int) - mean).max() <= 1


def test_the_density_of_pixels_is_shown_in_grey():
    env = {"id": "MiniGrid-Empty-5x5-v0", "observation_keys": ["image"]}
    trial = trial_of(env | {"wrappers": ["minigrid.wrappers:RGBImgObsWrapper"]}, "random", {"smirl": {}})
    frame = episode_frames(module_of(trial), trial.settings.env, max_length_s=0.2).frames[-1]
    picture = frame[22:-8, -200:-8].astype(int)
    assert np.ptp(picture, axis=2).max() == 0 and picture.std() > 10


def test_mujoco_is_filmed_without_a_display():
    trial = trial_of("rl_service/HumanoidCliff-v0", "random")
    clip = episode_frames(module_of(trial), trial.settings.env, max_length_s=0.2)
    assert (len(clip.frames), clip.fps) == (5, 20)
    assert (clip.frames[0] != clip.frames[-1]).any()


@pytest.mark.parametrize("spec", [{"env": {"id": "toys.py:Buttons"}}, {"evaluation": {"video": False}}])
def test_there_is_no_video_if_the_env_cannot_draw_or_the_spec_says_so(ray_cluster, tmp_path, spec):
    assert train(tmp_path, **spec).artifacts.children() == []


def test_a_video_that_fails_is_announced_and_does_not_fail_the_trial(ray_cluster, tmp_path, capsys):
    (tmp_path / "blind.py").write_text(BLIND_ENV)
    recorded = Recorded(tmp_path, env={"id": "blind.py:Blind"})
    [result] = rl_service.tune(recorded.spec, smoke=True, output=str(recorded.output)).itertuples()
    printed = capsys.readouterr().out
    assert printed.startswith("This machine cannot render blind.py:Blind") and "apt-get install libegl1" in printed
    assert result.state == "finished"
    assert sorted(os.listdir(f"{result.folder}/artifacts")) == ["no_video.txt", "output.txt"]


def test_a_video_that_killed_the_process_is_not_tried_again(ray_cluster, tmp_path):
    folder = train(tmp_path, **TETRIS)
    run = rl_service.load_policy(str(folder.root)).run
    [step] = Snapshots(folder).steps()
    (folder.artifacts / "video.mp4").delete()
    (folder.artifacts / "no_video.txt").write_bytes(
        f"The process ended while it drew the video at step {step}.\n".encode()
    )
    record_trial_video(run.trial, folder, run.module, step)
    assert [file.name for file in folder.artifacts.children()] == ["no_video.txt"]
    record_trial_video(run.trial, folder, run.module, step + 1)
    assert [file.name for file in folder.artifacts.children()] == ["video.mp4"]
    assert rendering_faults([run.trial]) == []


def test_help_and_importing_the_package_load_nothing_heavy():
    code = "import sys, rl_service.cli; rl_service.cli.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "rl_service.cli" in loaded
    assert not {"torch", "ray", "mlflow", "numpy", "pandas", "matplotlib"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [(["report", "spec.yaml"], {"ray"}), (["evaluate", "RUN"], {"mlflow", "matplotlib", "onnx", "jax", "tensorflow"})],
    ids=["report", "evaluate"],
)
def test_a_command_imports_only_what_it_uses(ray_cluster, tmp_path, arguments, unused):
    folder = train(tmp_path, evaluation={"episodes": 1, "video": False}, smoke=False)
    arguments = [str(folder.root) if word == "RUN" else word for word in arguments]
    code = "import sys, rl_service.cli; assert not rl_service.cli.main(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not (unused | {"scipy.stats", "triton"}) & set(done.stdout.splitlines()[-1].split())
