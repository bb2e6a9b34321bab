"""Skills: finding them, and using them to imitate, to reach goals and as a meta-controller's actions."""

import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import rl_service
from rl_service.cli import main
from rl_service.envs.make import make_env
from rl_service.envs.settings import EnvSettings
from rl_service.errors import InputError
from rl_service.rewards import Transitions
from rl_service.spec.load import Options, load_experiments
from tests.helpers import measure, module_of, trained, trial_of, write_spec
from tests.recorded import train

NAVIGATION = {"id": "rl_service/Navigation-v0", "max_episode_steps": 20}
PPO = {"name": "ppo", "lr": 3e-3, "gamma": 0.9, "hiddens": [32, 32], "train_batch_size": 1280, "num_epochs": 4}
NUM_SKILLS = 5


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    spec = {
        "env": NAVIGATION,
        "algorithm": PPO,
        "rewards": {"diayn": {"num_skills": NUM_SKILLS, "hiddens": [32], "lr": 3e-3}},
        "resources": {"num_envs_per_env_runner": 64},
        "evaluation": {"episodes": 20, "explore": True, "interval": 20_000},
        "stop": {"env_steps": 60_000},
    }
    return train(tmp_path_factory.mktemp("skills"), smoke=False, **spec)


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    file = tmp_path_factory.mktemp("exported") / "skills.onnx"
    rl_service.export(str(run.root), file)
    return file


def picking(exported, **kwargs):
    wrapper = {"id": "PickSkills", "kwargs": {"policy": str(exported), "steps": 8, "features": [0, 1]} | kwargs}
    return NAVIGATION | {"kwargs": {"goal": "random"}, "wrappers": [wrapper]}


def test_skills_fan_out_and_are_drawn(run):
    last, arrays = run.rows()[-1], run.arrays()
    assert last["diayn/accuracy"] > 0.8 and last["diayn/coverage"] > 20
    assert set(arrays["skill_paths"]["group"]) == set(range(NUM_SKILLS))
    assert arrays["skill_returns"]["y"].shape == (3, NUM_SKILLS)


def test_the_video_shows_every_skill_in_a_grid(run):
    frames = imageio.mimread(str(run.artifacts / "video.mp4"))
    tiles = [tile for row in np.split(frames[-1], 2) for tile in np.split(row, 3, axis=1)]
    points = [np.argwhere((tile[..., 0] > 180) & (tile[..., 2] < 60)) for tile in tiles]
    assert [len(point) > 0 for point in points] == [True] * NUM_SKILLS + [False]
    assert len({tuple(point.mean(0) // 10) for point in points[:NUM_SKILLS]}) == NUM_SKILLS


def test_the_discriminator_stays_at_chance_when_states_hide_the_skill(ray_cluster):
    with trained(trial_of("toys.py:Toy", PPO, {"diayn": {"num_skills": 4, "lr": 3e-3}}), 15_000) as algorithm:
        algorithm.take_metrics()
        algorithm.training_step()
        metrics = algorithm.take_metrics()
    assert metrics["loss/diayn"] == pytest.approx(np.log(4), abs=0.02)
    assert metrics["reward/diayn"] == pytest.approx(0, abs=0.02)


def test_a_skill_lasts_for_its_episode_across_fragments(ray_cluster):
    with trained(trial_of("toys.py:Toy", "random", {"diayn": {"num_skills": 50}})) as algorithm:
        pieces = [algorithm.sample(4).fragment.obs["rewards/diayn"].argmax(2) for _ in range(5)]
    first, second = np.concatenate(pieces).reshape(2, 10, -1)
    assert (first == first[0]).all() and (second == second[0]).all() and (first != second).any()


def test_a_learned_prior_by_hand():
    diayn = module_of(trial_of("toys.py:Toy", "random", {"diayn": {"num_skills": 3, "prior": "learned"}})).rewards
    diayn = diayn.by_name["diayn"]
    diayn.skill_scores.copy_(torch.tensor([0.6, 0.1, 0.1]).log())
    skills = diayn.begin({"obs": torch.zeros(20_000, 2)}, torch.Generator().manual_seed(0))
    assert skills.mean(0).tolist() == pytest.approx([0.75, 0.125, 0.125], abs=0.01)
    obs = {"obs": torch.zeros(1, 2)}
    episodes = [Transitions(obs, torch.zeros(1), obs, torch.zeros(1), torch.zeros(1), z[None]) for z in torch.eye(3)]
    with torch.no_grad():
        assert diayn.diagnose(episodes).metrics["effective_skills"] == pytest.approx(0.75**-0.75 * 0.125**-0.25)


def test_the_skill_reaches_the_policy_on_a_fixed_scale_while_observations_are_standardized(ray_cluster):
    with trained(trial_of("toys.py:Toy", PPO, {"diayn": {"num_skills": 4}}), 1) as algorithm:
        obs = {"obs": torch.tensor([[0.5, 1]]), "rewards/diayn": torch.eye(4)[2:3]}
        [shown] = algorithm.env_runner.module.inputs(obs)["vector"].tolist()
    assert shown[2:] == [0, 0, 2, 0] and shown[:2] == pytest.approx([0, 3**0.5], abs=0.15)


@pytest.mark.slow
def test_imitation_recovers_the_skill_from_fresh_episodes(run, tmp_path):
    found = []
    for seed, skill in enumerate(2 * list(range(NUM_SKILLS)), 1):
        states = tmp_path / f"expert{seed}.{'csv' if seed % 2 else 'npy'}"
        rl_service.evaluate(str(run.root), episodes=1, seed=seed, skill=skill, save_states=states)
        ranking = rl_service.imitate(str(run.root), states, output=tmp_path)
        found.append(ranking.index[0] == skill == ranking["distance"].idxmin())
    assert sum(found) >= 9


def test_the_imitate_command(run, tmp_path, capsys):
    rl_service.evaluate(str(run.root), episodes=1, skill=3, save_states=tmp_path / "expert.npy")
    assert main(["imitate", str(run.root), str(tmp_path / "expert.npy"), "--output", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "Skill 3 follows the expert" in printed
    assert len(imageio.mimread(printed.split("Wrote ")[1].strip())) == 21

    again, other = (rl_service.imitate(str(run.root), tmp_path / "expert.npy", seed=n, output=tmp_path) for n in (0, 1))
    assert again.attrs["video"] != other.attrs["video"] and str(again.attrs["video"]) in printed

    np.save(tmp_path / "wide.npy", np.zeros((5, 3)))
    assert main(["imitate", str(run.root), str(tmp_path / "wide.npy")]) == 2
    assert "3 values a row, and the env's states have 2" in capsys.readouterr().err


def test_a_picked_skill_plays_as_the_policy_does(run, exported):
    policy = rl_service.load_policy(str(run.root), skill=2)
    with make_env(EnvSettings(**picking(exported))) as meta:
        plain = make_env(EnvSettings(**NAVIGATION, kwargs={"goal": "random"}))
        observation, rewards = plain.reset(seed=0)[0], []
        for _ in range(20):
            observation, reward, *_ = plain.step(policy(observation[:2]))
            rewards.append(reward)
        meta.reset(seed=0)
        steps = [meta.step(2) for _ in range(3)]
    assert [step[1] for step in steps] == pytest.approx([sum(rewards[i : i + 8]) for i in (0, 8, 16)], abs=1e-4)
    assert [step[3] for step in steps] == [False, False, True]
    np.testing.assert_allclose(steps[-1][0], observation, atol=1e-5)


@pytest.mark.slow
def test_a_meta_controller_reaches_goals_better_than_the_best_skill(ray_cluster, exported):
    def distance(algorithm, env_steps=0, **kwargs):
        with trained(trial_of(picking(exported, **kwargs), algorithm), env_steps) as agent:
            return measure(agent, episodes=100)["eval/distance_to_goal"]

    best_skill = min(distance("noop", skills=[skill]) for skill in range(NUM_SKILLS))
    assert distance(PPO | {"train_batch_size": 256, "minibatch_size": 64}, 4000) < 0.75 * best_skill


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"features": None}, r"observations of shape \(2,\), and the env's have \(4,\)"),
        ({"skills": [9]}, "some of 0 to 4"),
        ({"steps": 0}, "steps should be a whole number above 0"),
        ({"policy": "missing.onnx"}, "missing.onnx is not beside the spec"),
    ],
)
def test_skills_that_do_not_fit_are_refused(exported, tmp_path, kwargs, message):
    spec = {"env": picking(exported, **kwargs), "algorithm": {"name": "dqn"}, "stop": {"env_steps": 1}}
    with pytest.raises(InputError, match=message):
        load_experiments([write_spec(tmp_path, spec)], Options())


def test_metras_skills_travel_and_reach_goals_untrained(ray_cluster, tmp_path):
    algorithm = {"name": "ppo", "lr": 2e-3, "gamma": 0.8, "train_batch_size": 1024, "num_epochs": 4}
    spec = {"env": {"id": "rl_service/Navigation-v0", "max_episode_steps": 8}, "algorithm": algorithm}
    spec |= {"rewards": {"metra": {"hiddens": [32], "lr": 3e-3, "num_skills": 8}}, "stop": {"env_steps": 40_000}}
    folder = train(tmp_path, smoke=False, evaluation={"interval": 40_000, "video": False}, **spec)
    paths = folder.arrays()["skill_paths"]
    ends = np.array([paths["xy"][paths["group"] == skill][-1] for skill in range(8)]) - 0.5
    assert np.abs(ends).max(1).min() > 0.35 and np.linalg.norm(ends.mean(0)) < 0.15
    for goal in ([0.8, 0.3], [0.2, 0.6]):
        policy = rl_service.load_policy(str(folder.root), goal=goal)
        observation, _ = (env := policy.make_env()).reset(seed=0)
        for _ in range(8):
            observation, *_ = env.step(policy(observation))
        assert np.linalg.norm(observation - goal) < 0.15
    assert main(["export", str(folder.root), str(tmp_path / "goal.onnx"), "--goal", *map(str, goal)]) == 0
