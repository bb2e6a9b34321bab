import io

import numpy as np
import pytest
import torch

from rl_service.algorithms.on_policy import generalized_advantages
from rl_service.algorithms.ppo import clipped_surrogate
from rl_service.algorithms.trpo import conjugate_gradient
from rl_service.rewards.registry import BUILT_IN
from tests.helpers import measure, module_of, trained, trial_of

pytestmark = pytest.mark.usefixtures("ray_cluster")

REPLAY = {"hiddens": [32], "lr": 3e-3, "num_steps_sampled_before_learning_starts": 200, "train_batch_size": 32}
QUICK = {
    "ppo": {"name": "ppo", "lr": 3e-3, "gamma": 0.5, "train_batch_size": 256, "minibatch_size": 64, "num_epochs": 4},
    "trpo": {"name": "trpo", "gamma": 0.5, "train_batch_size": 256, "num_epochs": 4, "max_kl": 0.05},
    "dqn": {"name": "dqn", "gamma": 0.5, "tau": 0.1, **REPLAY},
    "fhq": {"name": "fhq", "horizon": 3, **REPLAY},
    "sac": {"name": "sac", "gamma": 0.5, "updates_per_env_step": 0.25, "initial_alpha": 0.05, **REPLAY},
}
PAYS = "toys.py:PaysForTwo"


def test_gae_by_hand():
    advantages = generalized_advantages(np.array([1.0, 2, 4, 8]), np.array([0.5, 0, 0.5, 0.5]))
    assert advantages.tolist() == [2, 2, 8, 8]


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_advantages_keep_their_scale_unless_normalized(name):
    advantages = {}
    for normalize in (False, True):
        trial = trial_of(
            "toys.py:Toy", QUICK[name] | {"gamma": 0, "normalize_advantages": normalize, "normalize_values": False}
        )
        with trained(trial) as run:
            [learner] = run.call_learners(lambda learner: learner)
            fragment = run.sample(16).fragment
            steps = fragment.flat()
            batch = learner.prepare_batch(fragment, steps)
            advantages[normalize] = batch.advantages
            errors = steps.task_reward - learner.agent.forward_train(batch).values[:, 0]
    torch.testing.assert_close(advantages[False], errors)
    torch.testing.assert_close(advantages[True], (errors - errors.mean()) / errors.std(correction=0))


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_the_size_of_the_rewards_does_not_change_what_is_learned(name):
    def weights(scale, **options):
        with trained(trial_of("toys.py:Matching", QUICK[name] | options, {"task": {"weight": scale}}), 1000) as run:
            return torch.cat([x.flatten() for x in run.env_runner.module.actor.parameters()])

    # Powers of two, which round alike.
    for scale in (1024, 1 / 64):
        torch.testing.assert_close(weights(scale), weights(1), atol=1e-3, rtol=0)
    assert not torch.allclose(weights(1024, normalize_values=False), weights(1, normalize_values=False), atol=1e-2)


@pytest.mark.parametrize(
    ("algorithm", "rewards", "expected"),
    [
        ({"name": "ppo"}, {"task": {}}, -0.7),
        ({"name": "ppo"}, {"task": {}, "count": {"weight": 0}}, -0.7),
        ({"name": "ppo"}, {"task": {}, "count": {}}, 0),
        ({"name": "ppo", "initial_log_std": 0}, {"task": {}}, 0),
        ({"name": "trpo"}, {"task": {}}, 0),
    ],
)
def test_actions_start_with_less_noise_only_for_ppo_on_the_task_alone(algorithm, rewards, expected):
    [log_std] = module_of(trial_of("Pendulum-v1", algorithm, rewards)).distribution.parameters()
    assert log_std.item() == pytest.approx(expected)


def test_the_clipped_objective_by_hand():
    loss = clipped_surrogate(torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1]), 0.2)
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)


def test_conjugate_gradient_solves_a_small_system():
    matrix = torch.tensor([[4.0, 1], [1, 3]])
    assert conjugate_gradient(matrix.mv, torch.tensor([1.0, 2]), 5).tolist() == pytest.approx([1 / 11, 7 / 11])


@pytest.mark.parametrize("name", ["ppo", "trpo", "dqn", "fhq"])
def test_a_reward_moves_the_policy_only_when_it_has_weight(name):
    for weight in (1, 0):
        # Without a reward the greedy action is arbitrary, so the weightless case is judged over seeds.
        pressed = []
        for seed in range(1 if weight else 5):
            trial = trial_of("toys.py:Buttons", QUICK[name], {"task": {}, PAYS: {"weight": weight}}, seed)
            with trained(trial, 2000) as run:
                metrics = run.take_metrics() | measure(run)
            pressed.append(metrics["eval/pressed"])
            assert metrics["episode/task_return"] == metrics["eval/task_return"] == 0
            assert metrics["reward/paysfortwo"] > 0
        assert np.mean(pressed) > 0.99 if weight else np.mean(pressed) < 0.85


@pytest.mark.parametrize("name", ["ppo", "trpo", "sac"])
def test_continuous_actions_are_learned_within_the_envs_bounds(name):
    with trained(trial_of("toys.py:Matching", QUICK[name]), 5000) as run:
        assert measure(run)["eval/task_return"] > 9


def test_ppo_learns_multi_discrete_actions():
    with trained(trial_of("toys.py:Bandits", QUICK["ppo"]), 2000) as run:
        assert measure(run)["eval/task_return"] == 20


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_an_image_is_read_beside_a_vector_and_a_code(name):
    env = {"id": "toys.py:Mixed", "observation_keys": ["picture", "speed", "room"], "frame_stack": 2}
    with trained(trial_of(env, QUICK[name] | {"lr": 1e-3}), 2000) as run:
        assert measure(run)["eval/task_return"] > 9.5


@pytest.mark.parametrize(
    "options",
    [{"double_q": False}, {"dueling": True}, {"n_step": 3}, {"target_network": False, "tau": 0.005}],
    ids=str,
)
def test_dqn_bootstraps_through_time_limits(options):
    """A reward of 1 for ever is worth 1 / (1 - gamma), although every episode is cut after 5 steps."""
    with trained(trial_of("toys.py:Forever", QUICK["dqn"] | {"gamma": 0.9} | options), 6000) as run:
        assert run.env_runner.module.q({"vector": torch.ones(1, 2)}).tolist() == [pytest.approx([10] * 3, abs=0.1)]


@pytest.mark.parametrize("intrinsic_gamma", [None, 0.5])
def test_ppo_bootstraps_through_time_limits(intrinsic_gamma):
    algorithm = QUICK["ppo"] | {"gamma": 0.8, "lr": 1e-2, "intrinsic_gamma": intrinsic_gamma}
    rewards = {"task": {}} | ({"toys.py:PaysOne": {"weight": 2}} if intrinsic_gamma else {})
    with trained(trial_of("toys.py:Forever", algorithm, rewards), 6000) as run:
        module = run.env_runner.module
        [values] = module.values(module.inputs({"obs": torch.ones(1, 2)})["vector"]).tolist()
    assert values == pytest.approx([5, 4] if intrinsic_gamma else [5], abs=0.1)


def test_trpo_keeps_within_its_kl_limit():
    with trained(
        trial_of("toys.py:Matching", QUICK["trpo"] | {"max_kl": 0.02, "normalize_observations": False})
    ) as run:
        module, x = run.env_runner.module, torch.rand(5000, 2)
        for _ in range(8):
            old = [p.detach().clone() for p in module.distribution.parameters_of(module.actor(x))]
            logged = run.train()["trpo/kl"]
            assert 0.002 < logged <= 0.02
            fresh = module.distribution.kl(old, module.distribution.parameters_of(module.actor(x)))
            assert fresh.item() == pytest.approx(logged, rel=0.3)


@pytest.mark.parametrize("env", ["toys.py:Matching", "toys.py:Bandits", "toys.py:NoisyTelevision"])
def test_trpos_fisher_matrix_is_the_hessian_of_the_kl_divergence(env):
    with trained(trial_of(env, QUICK["trpo"] | {"cg_damping": 0.5}), 512) as run:
        [learner] = run.call_learners(lambda learner: learner)
        agent, distribution = learner.agent, learner.agent.distribution
        inputs = agent.inputs(run.sample(8).fragment.flat().obs)
    current = distribution.parameters_of(agent.actor.plain(agent.encoder(inputs)))
    kl, vector = distribution.kl([x.detach() for x in current], current), torch.randn_like(learner.policy_weights)
    slope = torch.cat([x.flatten() for x in torch.autograd.grad(kl, learner.policy, create_graph=True)])
    expected = torch.cat([x.flatten() for x in torch.autograd.grad(slope @ vector, learner.policy)])
    product = learner.fisher_product(inputs, distribution.parameters_of(agent.actor(agent.encoder(inputs))))
    for _ in range(2):
        assert (product(vector) - 0.5 * vector - expected).norm() < 1e-3 * expected.norm()


def test_controls():
    with trained(trial_of("toys.py:Buttons", "random"), 100) as run:
        assert measure(run, 200)["eval/pressed"] == pytest.approx(1 / 3, abs=0.04)
    # Doing nothing is 0 in the env's own units, which here is the lower bound.
    with trained(trial_of("toys.py:Matching", "noop")) as run:
        module = run.env_runner.module
        assert module.act({"obs": torch.rand(2, 2)}, None).for_env.tolist() == [[0], [0]]


@pytest.mark.parametrize(("num_envs", "ratio"), [(1, 0.25), (24, 0.25), (8, 1.5)])
def test_updates_per_env_step_holds_for_any_number_of_envs(num_envs, ratio):
    trial = trial_of("toys.py:Toy", QUICK["dqn"] | {"updates_per_env_step": ratio}, num_envs_per_env_runner=num_envs)
    with trained(trial, 600) as run:
        assert run.updates == int((run.env_steps - 200) * ratio)


@pytest.mark.parametrize(
    "name", ["ppo", "dqn", *(pytest.param(n, marks=pytest.mark.slow) for n in ("sac", "trpo", "fhq"))]
)
@pytest.mark.parametrize("reward", [*BUILT_IN, "vae"])
@pytest.mark.parametrize("keys", [["speed"], ["picture", "room"]], ids=["vector", "image"])
def test_every_reward_trains_with_every_algorithm(name, reward, keys):
    env = {"id": "toys.py:Mixed", "kwargs": {"continuous": name == "sac"}, "observation_keys": keys, "frame_stack": 2}
    rewards = {"smirl": {"density": "vae"}} if reward == "vae" else {reward: {}}
    briefly = {"n_step": 2, "rollout_fragment_length": 29} if "hiddens" in QUICK[name] else {"num_epochs": 1}
    with trained(trial_of(env, QUICK[name] | briefly, rewards)) as run:
        before, metrics = run.get_weights(), run.train()
        # It pays nothing until it remembers some states, and so the first round has no advantages.
        metrics = run.train() if reward == "re3" else metrics
        changed = {key for key, weight in run.get_weights().items() if not weight.equal(before[key])}
    assert np.isfinite(metrics[f"reward/{next(iter(rewards))}"])
    assert any(key.startswith(("actor.", "q.")) for key in changed)
    learns_nothing = reward in ("task", "smirl") or (reward == "episodic_count" and "picture" in keys)
    assert any(key.startswith("rewards.members.") for key in changed) != learns_nothing
    assert not any("reward_rnd.target" in key and "moments" not in key for key in changed)


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("reward", ["smirl", "icm", "rnd", "count", "diayn", "noveld", "e3b"])
def test_every_reward_is_what_every_algorithm_is_paid(name, reward):
    """With no discount, the target of each step is its reward, which here is three times the raw one."""
    algorithm = QUICK[name] | {"gamma": 0}
    algorithm |= {"rollout_fragment_length": 29} if "hiddens" in QUICK[name] else {"normalize_values": False}
    env, rewards = f"toys.py:{'Matching' if name == 'sac' else 'Toy'}", {reward: {"weight": 3, "normalize": "none"}}
    with trained(trial_of(env, algorithm, rewards), 1) as run, torch.no_grad():
        [learner] = run.call_learners(lambda learner: learner)
        if "hiddens" in QUICK[name]:
            windows = learner.replay.sample(50, 1, np.random.default_rng(0))
            paid, starts = learner.prepare_batch(windows).reward.view(50, -1)[:, -1], windows.positions[:, 0]
            if reward in ("smirl", "e3b"):
                raw = torch.from_numpy(learner.replay.stored.rewards[starts])
            else:
                raw = learner.rewards.score(learner.read_steps(starts, windows.positions[:, 1]))
        else:
            steps = (fragment := run.sample(12).fragment).flat()
            paid, raw = learner.prepare_batch(fragment, steps).returns[:, 0], learner.rewards.score(steps)
    assert raw.std() > 0
    torch.testing.assert_close(paid, 3 * raw[:, 0], atol=1e-5, rtol=1e-4)


ALL_REWARDS = {name: {} for name in BUILT_IN} | {"smirl": {"density": "vae"}, "diayn": {"prior": "learned"}}


def small_trial(name, seed=0, **resources):
    return trial_of(
        "toys.py:Matching" if name == "sac" else "toys.py:Buttons", QUICK[name], ALL_REWARDS, seed, **resources
    )


def learned(run):
    return [{k: v for k, v in state.items() if k != "numpy_generator"} for state in run.get_state()["learners"]]


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_the_same_seed_learns_the_same_whether_or_not_it_is_evaluated(name):
    results = []
    for seed, evaluated in [(0, False), (0, True), (1, False)]:
        with trained(small_trial(name, seed), 500) as run:
            if evaluated:
                measure(run, explore=True)
            run.training_step()
            results.append(run.get_weights())
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)
    assert not all(weight.equal(results[2][key]) for key, weight in results[0].items())


@pytest.mark.parametrize("name", QUICK)
def test_a_restored_trial_goes_on_exactly_as_the_saved_one(name):
    file = io.BytesIO()
    with trained(small_trial(name), 500) as original:
        torch.save(original.get_state(), file)
        # Envs are not saved, so both start new episodes.
        original.env_runner.stop()
        original.training_step()
        expected = learned(original)
    with trained(small_trial(name)) as restored:
        restored.set_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        restored.training_step()
        torch.testing.assert_close(learned(restored), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "num_learners", "num_env_runners"),
    [("ppo", 1, 0)]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [("dqn", 2, 0), ("ppo", 2, 2), ("dqn", 1, 1), ("trpo", 2, 0)]
    ],
)
def test_remote_learners_learn_and_stay_identical(name, num_learners, num_env_runners):
    rewards = {key: section | {"weight": 0.01} for key, section in ALL_REWARDS.items()} | {PAYS: {}}
    trial = trial_of(
        "toys.py:Buttons", QUICK[name], rewards, num_learners=num_learners, num_env_runners=num_env_runners
    )
    with trained(trial, 3000) as run:
        assert measure(run)["eval/pressed"] > 0.95
        run.set_state(run.get_state())
        run.training_step()
        first, *others = run.call_learners(lambda learner: learner.weights())
        assert first["rewards.members.reward_count.visits"].sum() == run.env_steps
    assert len(others) == num_learners - 1
    for weights in others:
        torch.testing.assert_close(weights, first, rtol=0, atol=0)


def test_a_remote_runner_gets_the_first_weights_without_being_restarted():
    with trained(trial_of("toys.py:Buttons", QUICK["ppo"], num_env_runners=1), 256) as run:
        assert run.env_runner_group.num_remote_worker_restarts() == 0


@pytest.mark.parametrize("name", ["ppo", pytest.param("dqn", marks=pytest.mark.slow)])
def test_sampling_while_learning_lags_by_exactly_one_round(name):
    trial = trial_of("toys.py:Buttons", QUICK[name], {PAYS: {}}, num_env_runners=1, sample_while_learning=True)
    with trained(trial) as run:
        for _ in range(3):
            before = run.env_runner.module.get_state(inference_only=True)
            run.training_step()
            [acted] = run.env_runner_group.foreach_env_runner(
                lambda runner: runner.module.get_state(inference_only=True), local_env_runner=False
            )
            np.testing.assert_equal(acted, before)
        while run.env_steps < 3000:
            run.training_step(3000)
        assert measure(run)["eval/pressed"] > 0.95
        assert (run.env_steps, run.updates) == ((3072, 12 * 16) if name == "ppo" else (3000, 700))
