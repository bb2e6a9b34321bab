"""Users' own encoders and algorithms, and what their rewards may read and keep."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch

import rl_service
from rl_service.errors import InputError
from tests.helpers import measure, module_of, trained, trial_of, write_spec
from tests.test_algorithms import PAYS, QUICK

pytestmark = pytest.mark.usefixtures("ray_cluster")

OWN = Path(__file__).with_name("own_parts.py")


@pytest.mark.parametrize(
    ("name", "encoder"), [("ppo", "ThroughNumpy"), ("sac", "ThroughNumpy"), ("trpo", "Layers"), ("sac", "Layers")]
)
def test_an_encoder_takes_the_place_of_ours(name, encoder):
    with trained(trial_of("toys.py:Matching", QUICK[name] | {"encoder": f"{OWN}:{encoder}"}), 5000) as run:
        assert measure(run)["eval/task_return"] > 9
        assert measure(run) == measure(run)


def test_an_encoder_is_given_raw_values_unless_asked_and_skills_and_memory_follow_it():
    standardized = [-1, 2 * 3**0.5 - 1, 0, 2**0.5]
    for normalize, expected in [({}, [0, 1, 0, 1]), ({"normalize_observations": True}, standardized)]:
        algorithm = QUICK["ppo"] | {"encoder": f"{OWN}:ThroughNumpy", "recurrent": "gru"} | normalize
        with trained(trial_of("toys.py:Toy", algorithm, {"diayn": {"num_skills": 2}}), 2000) as run:
            agent = run.env_runner.module
        obs = {"obs": torch.tensor([[0.5, 1]]), "rewards/diayn": torch.tensor([[0.0, 1]])} | agent.blank_memory(1)
        [features] = agent.encode(obs)[0].tolist()
        assert features[:7] == pytest.approx([*expected, 0, 0, 0], abs=0.2) and len(features) == 7 + 128


def test_an_algorithm_and_an_encoder_of_ones_own_train_remotely_and_export(tmp_path):
    (tmp_path / "mine.py").write_bytes(OWN.read_bytes())
    algorithm = {"name": "mine.py:A2C", "encoder": "mine.py:Layers", "lr": 1e-2, "gamma": 0.5, "train_batch_size": 256}
    spec = {
        "env": {"id": "toys.py:Buttons"},
        "algorithm": algorithm,
        "rewards": {PAYS: {}},
        "stop": {"env_steps": 4096},
    }
    spec["resources"] = {"num_learners": 1, "num_cpus_per_learner": 0.5, "num_cpus_for_main_process": 0.5}
    [trial] = rl_service.tune(write_spec(tmp_path, spec), output=tmp_path / "out").to_dict("records")
    assert (trial["state"], trial["eval/pressed"]) == ("finished", pytest.approx(1))
    (tmp_path / "mine.py").unlink()
    assert rl_service.load_policy(trial["folder"])(np.zeros(2)) == 2
    assert rl_service.export(trial["folder"], tmp_path / "policy.onnx")[-1].startswith("output action")


def test_a_subclass_of_our_learner_is_not_recorded():
    with trained(trial_of("toys.py:Toy", QUICK["ppo"] | {"name": f"{OWN}:CountingPPO"}), 1) as run:
        assert run.call_learners(lambda learner: learner.calls) == [run.updates] == [16]


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_reward_reads_the_info_that_it_names(name):
    with trained(trial_of("toys.py:Scripted", QUICK[name], {"toys.py:ReadsInfo": {}}), 1) as run:
        [learner] = run.call_learners(lambda learner: learner)
        fragment = run.sample(6).fragment
    assert (fragment.rewards[..., 0] == 0.5 + 10 * (fragment.episode_step == 2)).all()
    if name == "dqn":
        windows = learner.replay.sample(100, 1, np.random.default_rng(0))
        expected = 0.5 + 10 * (learner.replay.stored.episode_step[windows.last_step] == 2)
        assert learner.prepare_batch(windows).reward.tolist() == expected.tolist()


def test_a_rewards_plain_attributes_reach_the_runner_and_the_checkpoint():
    rewards, file = {f"{OWN}:FirstVisit": {}}, io.BytesIO()
    with trained(trial_of("toys.py:Counting", QUICK["ppo"], rewards, num_env_runners=1)) as run:
        assert [run.train()["reward/firstvisit"] for _ in range(2)] == [1, 0]
        torch.save(run.get_state(), file)
    with trained(trial_of("toys.py:Counting", QUICK["ppo"], rewards)) as restored:
        restored.set_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        reward = restored.env_runner.module.rewards.by_name["firstvisit"]
        assert (reward.visits.total(), sum(reward.by_action.values()), reward.most) == (512, 512, {"step": 6})
        assert restored.train()["reward/firstvisit"] == 0


@pytest.mark.parametrize(
    ("algorithm", "reward", "num_learners", "message"),
    [
        ({}, "CountsWhileScoring", 0, "changes `visits` while it scores"),
        ({}, "CountsInItsFile", 0, "keeps `SEEN` at the top of its file"),
        ({}, "FirstVisit", 2, "which several Learners cannot merge"),
        ({}, "ReadsWhatIsNotThere", 0, r"info\['dead'\], which a step lacks. Did you mean 'died'"),
        ({"encoder": f"{OWN}:Flat"}, "FirstVisit", 0, r"must return \[batch, width\], and for 3 rows gave \[3\]"),
        ({"encoder": f"{OWN}:A2C"}, "FirstVisit", 0, "subclass of rl_service.networks.CustomEncoder"),
        ({"encoder": {"name": f"{OWN}:Flat", "depth": 2}}, "FirstVisit", 0, "encoder.depth: unknown setting"),
        ({"name": f"{OWN}:Flat"}, "FirstVisit", 0, "must be a subclass of OnPolicyLearner"),
        ({"name": f"{OWN}:A2C", "clip_param": 1}, "FirstVisit", 0, "clip_param: unknown setting"),
    ],
)
def test_what_would_go_wrong_is_refused_by_name(algorithm, reward, num_learners, message):
    with pytest.raises(InputError, match=message):
        trial_of("toys.py:Scripted", {"name": "ppo"} | algorithm, {f"{OWN}:{reward}": {}}, num_learners=num_learners)


def test_an_attribute_that_returns_to_its_first_value_reaches_the_runner_too():
    trial = trial_of("toys.py:Counting", QUICK["ppo"], {f"{OWN}:FirstVisit": {}})
    learners, runners = (module_of(trial).rewards.by_name["firstvisit"] for _ in range(2))
    for change, expected in [(lambda: learners.visits.update([3]), {3: 1}), (learners.visits.clear, {})]:
        change()
        runners.load_state_dict(learners.state_dict())
        assert runners.visits == expected
