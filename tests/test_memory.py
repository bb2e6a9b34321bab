"""Recurrent policies."""

import numpy as np
import pytest
import torch

import rl_service
from rl_service.core.entries import PREVIOUS_ACTION, RECURRENT_STATE
from rl_service.errors import InputError
from rl_service.learning.sequences import sample_sequences
from rl_service.networks.cells import CELLS
from tests.helpers import measure, trained, trial_of
from tests.recorded import train
from tests.test_algorithms import ALL_REWARDS
from tests.test_export import export_and_replay
from tests.test_policy import play_by_hand
from tests.test_rollout import filled_replay

pytestmark = pytest.mark.usefixtures("ray_cluster")

SMALL = {"recurrent_size": 32, "hiddens": [32], "lr": 3e-3, "gamma": 0.9}
REPLAY = SMALL | {"updates_per_env_step": 0.1, "train_batch_size": 128}
LEARNERS = {
    "ppo": (SMALL | {"train_batch_size": 1024, "num_epochs": 4}, 20_000),
    "dqn": (REPLAY | {"tau": 0.05}, 6000),
    "fhq": (REPLAY | {"horizon": 4}, 6000),
    "sac": (REPLAY | {"tau": 0.05, "initial_alpha": 0.05}, 8000),
}


def recall(name, **changes):
    env = {"id": "toys.py:Recall", "kwargs": {"continuous": name == "sac"}}
    return env, {"name": name} | LEARNERS[name][0] | changes


@pytest.mark.parametrize("kind", CELLS)
def test_a_sequence_and_its_gradients_equal_those_of_single_steps(kind):
    torch.manual_seed(0)
    cell, first = CELLS[kind](3, 5).double(), torch.rand(9, 4) < 0.2
    x, start = (
        torch.randn(9, 4, 3, dtype=torch.float64, requires_grad=True),
        torch.randn(4, cell.num_states * cell.width).double(),
    )
    state, stepped = start, []
    for x_t, restarts in zip(x, first, strict=True):
        output, state = cell.step(x_t, state * ~restarts[:, None])
        stepped.append(output)
    slopes, (outputs, last) = torch.randn(9, 4, 5).double(), cell(x, start, first)
    ours, plain = (
        (y, *torch.autograd.grad(y, [x, *cell.parameters()], slopes)) for y in (outputs, torch.stack(stepped))
    )
    torch.testing.assert_close((ours, last), (plain, state))


@pytest.mark.parametrize("kind", CELLS)
@torch.no_grad()
def test_a_step_equals_that_of_torchs_cell(kind):
    cell, theirs = CELLS[kind](3, 5), {"gru": torch.nn.GRUCell, "lstm": torch.nn.LSTMCell}[kind](3, 5)
    order = {"gru": [1, 0, 2], "lstm": [1, 0, 3, 2]}[kind]
    for target, source in zip(
        theirs.parameters(), [cell.from_input.tensors[0], cell.from_state, cell.from_input.tensors[1]], strict=False
    ):
        target.copy_(source.unflatten(0, (-1, 5))[order].flatten(0, 1))
    theirs.bias_hh.zero_()
    x, state = torch.randn(4, 3), torch.randn(4, cell.num_states * cell.width)
    expected = theirs(x, state) if kind == "gru" else torch.cat(theirs(x, state.chunk(2, 1)), 1)
    torch.testing.assert_close(cell.step(x, state)[1], expected)


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("name", LEARNERS)
def test_a_cue_is_recalled_after_ten_blank_steps(name, kind):
    with trained(trial_of(*recall(name, recurrent=kind)), LEARNERS[name][1]) as run:
        assert measure(run, 100)["eval/right"] >= 0.95


@pytest.mark.parametrize("name", LEARNERS)
def test_without_memory_recall_is_at_chance(name):
    env, algorithm = recall(name)
    del algorithm["recurrent_size"]
    with trained(trial_of(env, algorithm), LEARNERS[name][1]) as run:
        assert measure(run, 400)["eval/right"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("env", "recurrent"),
    [
        ("toys.py:Counting", "gru"),
        ("toys.py:Matching", "lstm"),
        ("toys.py:Cards", "gru"),
        ("toys.py:Cards", None),
        ({"id": "toys.py:Cockpit", "kwargs": {"kind": "mixed"}, "frame_stack": 2}, "lstm"),
    ],
    ids=str,
)
def test_replaying_a_fragment_gives_the_log_probabilities_that_acting_gave(env, recurrent):
    algorithm = {"name": "ppo", "lr": 1e-2, "train_batch_size": 256, "minibatch_size": 64, "num_epochs": 4}
    algorithm |= {"recurrent": recurrent, "max_seq_len": 8} if recurrent else {}
    with trained(trial_of(env, algorithm, {"task": {}, "diayn": {}}), 500) as run:
        [learner] = run.call_learners(lambda learner: learner)
        fragment = run.sample(32).fragment
    assert fragment.ended[:-1].any() and np.ptp(fragment.log_prob) > 0.1
    for batch in learner.minibatches(learner.prepare_batch(fragment, fragment.flat()), fragment):
        replayed = learner.agent.distribution.log_probability(learner.agent.forward_train(batch).policy, batch.actions)
        torch.testing.assert_close(replayed, batch.log_prob, atol=1e-4, rtol=1e-4)


def test_memory_starts_blank_and_then_holds_the_previous_action():
    with trained(trial_of("toys.py:Counting", {"name": "ppo", "recurrent": "gru"})) as run:
        fragment = run.sample(20).fragment
    first = fragment.episode_step == 0
    assert first[1:].any()
    for name in (RECURRENT_STATE, PREVIOUS_ACTION):
        assert (fragment.obs[name].any(2) == ~first).all()
        assert (fragment.obs[name][1:] == fragment.next_obs[name][:-1])[~first[1:]].all()
    assert (fragment.next_obs[PREVIOUS_ACTION].argmax(2) == fragment.actions).all()


def test_replayed_sequences_are_consecutive_even_after_the_ring_has_wrapped():
    random = np.random.default_rng(0)
    for replay in list(filled_replay(frame_stack=2))[-1:]:
        drawn = sample_sequences(replay, 50, 7, burn_in=2, length=4, n=2, random=random, whole=False)
        frames = replay.observations(drawn.positions.ravel())["obs"].numpy()[:, -1].reshape(*drawn.positions.shape, 2)
    goes_on = frames[:, 1:, 1] > 0
    assert (frames[:, 1:] == frames[:, :-1] + [0, 1]).all(2)[goes_on].all() and not goes_on.all()
    rows = drawn.positions[:, 2:].reshape(50, -1)
    for wanted, expected in [
        (drawn.starts, drawn.windows.positions[:, 0]),
        (drawn.ends, drawn.windows.positions[:, -1]),
    ]:
        assert (np.take_along_axis(rows, wanted.reshape(50, 7), 1).ravel() == expected).all()
    assert drawn.windows.taken[:, 0].all()


@pytest.mark.parametrize("kind", CELLS)
def test_burn_in_from_a_stored_state_gives_the_features_that_acting_had(kind):
    algorithm = {"name": "dqn", "recurrent": kind, "n_step": 2, "max_seq_len": 5, "burn_in_len": 3, "lr": 0}
    with trained(trial_of("toys.py:Toy", algorithm), 500) as run:
        [learner] = run.call_learners(lambda learner: learner)
    agent, drawn = learner.agent, sample_sequences(learner.replay, 1, 40, 3, 5, 2, np.random.default_rng(0), False)
    batch = learner.prepare_batch(drawn)
    for inputs, column in [(batch.inputs, 0), (batch.next_inputs, -1)]:
        acted, _ = agent.encode(learner.replay.observations(drawn.windows.positions[:, column]))
        torch.testing.assert_close(agent.q.encoder(inputs), acted, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_reward_trains_with_memory_and_resumes_exactly(name):
    briefly = {"num_epochs": 1} if name == "ppo" else {"num_steps_sampled_before_learning_starts": 400}
    trial = trial_of(*recall(name, recurrent="lstm", **briefly), ALL_REWARDS)
    with trained(trial, 600) as original, trained(trial) as restored:
        torch.manual_seed(0)
        state = original.get_state()
        restored.set_state(state)
        for run in (original, restored):
            torch.set_rng_state(state["learners"][0]["torch_generator"])
            run.env_runner.stop()
            run.training_step()
        assert {f"loss/{reward}" for reward in ("icm", "rnd", "diayn", "smirl")} <= original.take_metrics().keys()
        torch.testing.assert_close(restored.get_weights(), original.get_weights(), rtol=0, atol=0)


def test_a_remote_runner_remembers_too():
    with trained(trial_of(*recall("dqn", recurrent="gru"), num_env_runners=1), LEARNERS["dqn"][1]) as run:
        assert measure(run, 100)["eval/right"] >= 0.95


@pytest.mark.parametrize(("name", "kind"), [("ppo", "gru"), ("sac", "lstm")])
def test_training_a_loaded_policy_onnx_and_the_video_all_remember(tmp_path, name, kind):
    env = {"id": "Pendulum-v1", "max_episode_steps": 15, "frame_stack": 2}
    folder = train(tmp_path, env=env, algorithm={"name": name, "recurrent": kind}, rewards={"smirl": {}})
    _, expected, replayed = export_and_replay(tmp_path, folder, steps=30)
    assert replayed["actions"] == pytest.approx(expected, abs=1e-5)
    rl_service.evaluate(str(folder.root), episodes=1, save_states=tmp_path / "states.npy")
    policy = rl_service.load_policy(str(folder.root))
    seed = rl_service.seeding.derive_seed(rl_service.seeding.derive_seed(0, "envs"), 0)
    for _ in range(2):
        assert play_by_hand(policy, seed) == pytest.approx(np.load(tmp_path / "states.npy"), abs=1e-5)
    assert (folder.artifacts / "video.mp4").exists()


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ({"name": "trpo", "recurrent": "gru"}, "trpo has no recurrent form"),
        ({"name": "dqn", "burn_in_len": 3}, "burn_in_len: has no effect unless recurrent"),
        ({"name": "ppo", "recurrent": "rnn"}, "'gru' or 'lstm'"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, message):
    with pytest.raises(InputError, match=message):
        trial_of("toys.py:Toy", algorithm)
