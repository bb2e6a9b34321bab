import gymnasium as gym
import numpy as np
import pytest
import torch

from rl_service.algorithms.fixed_horizon import fixed_horizon_targets, learned_horizons, reward_weights
from rl_service.algorithms.online.method import Steps
from rl_service.algorithms.online.true_values import true_values
from tests.helpers import trained, trial_of

BAIRD = {
    "lr": 0.2 / 7,
    "gamma": 0.99,
    "behaviour_policy": [6, 1],
    "target_policy": [0, 1],
    "initial_weights": [1, 1, 1, 1, 1, 1, 10, 1],
}
CHECKERED, MAZE, CENTRE = "rl_service/CheckeredGrid-v0", "rl_service/SlipperyMaze-v0", 12


def backward_induction(env_id, horizon, combine):
    """[horizon, state, action] values, where `combine` turns a state's action values into its value."""
    outcomes = gym.make(env_id).unwrapped.P
    values, tables = np.zeros(len(outcomes)), []
    for _ in range(horizon):
        q = [
            [sum(p * (r + values[n] * (not end)) for p, n, r, end in o) for o in a.values()] for a in outcomes.values()
        ]
        tables.append(np.array(q))
        values = combine(tables[-1], axis=1)
    return np.array(tables)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_the_target_by_hand(array):
    assert learned_horizons(7, 3).tolist() == [1, 4, 7]
    weights, rewards = array(reward_weights(7, 3, 0.5).tolist()), array([[1.0, 2, 4], [1, 2, 0]])
    targets = fixed_horizon_targets(rewards, weights, array([0.125, 0]), array([[8.0, 16, 99]] * 2))
    assert targets.tolist() == [[1, 3 + 1, 3 + 2], [1, 2, 2]]


def test_the_grids_have_their_known_values():
    horizons = np.array([1, 2, 3, 4, 8, 16, 32]) - 1
    random = [true_values(gym.make(CHECKERED), np.full(4, 0.25), 1, h + 1).values[CENTRE] for h in horizons]
    assert random == pytest.approx([-1, 0, -0.875, 0.3125, 1.338379, 3.175351, 5.854855], abs=1e-6)
    assert backward_induction(CHECKERED, 32, np.max)[horizons, CENTRE].max(1) == pytest.approx(
        [-1, 0, 1, 10, 14, 22, 38]
    )
    assert true_values(gym.make(MAZE), np.full(4, 0.25), 1, None).values[40] == pytest.approx(-779.539, abs=1e-3)
    assert backward_induction(MAZE, 500, np.max)[-1, 40].max() == pytest.approx(-63.009141, abs=1e-3)


@pytest.mark.usefixtures("ray_cluster")
class TestLearning:
    def test_one_solid_step_on_baird_by_hand(self):
        with trained(trial_of("rl_service/Baird-v0", BAIRD | {"name": "fhtd", "horizon": 100, "num_runs": 3})) as run:
            no = np.zeros(3, bool)
            steps = Steps(np.array([0, 6, 0]), np.array([1, 1, 0]), np.zeros(3), np.array([6, 6, 2]), no, no)
            run.method.learn(steps, np.full(3, 0.2 / 7))
        weights = run.method.weights
        np.testing.assert_allclose(weights[0][:, [0, 7]], [[-0.2, 0.4]] + [[4.552, 2.776]] * 99)
        np.testing.assert_allclose(weights[1][:, [6, 7]], [[7.6, -3.8]] + [[9.976, 0.952]] * 99)
        assert (weights[2] == BAIRD["initial_weights"]).all()

    def test_fhtd_converges_on_baird_where_td_diverges(self):
        with trained(
            trial_of("rl_service/Baird-v0", BAIRD | {"name": "fhtd", "horizon": 100, "num_runs": 20}), 10_000
        ) as run:
            assert np.abs(run.method.weights[:, -1] - np.array([22] * 6 + [88, -44]) / 13).max() < 1e-3
            assert np.abs(run.arrays()["weights"]["y"]).max() > 1e6
        with trained(trial_of("rl_service/Baird-v0", BAIRD | {"name": "td", "num_runs": 20}), 10_000) as run:
            assert np.abs(run.method.weights).max((1, 2)).min() > 1e20

    @pytest.mark.parametrize("options", [{}, {"n_step": 2}, {"n_step": 3}, {"n_step": 5}, {"lambda": 0.7}], ids=str)
    @pytest.mark.parametrize("time_limit", [None, 1000])
    def test_prediction_matches_backward_induction(self, options, time_limit):
        algorithm = {"name": "fhtd", "horizon": 5, "lr": 0.05, "num_runs": 200} | options
        with trained(trial_of({"id": CHECKERED, "max_episode_steps": time_limit}, algorithm), 5000) as run:
            learned = run.method.weights.mean(0)[:, 1:-1]
        exact = backward_induction(CHECKERED, 5, np.mean).mean(2)[learned_horizons(5, options.get("n_step", 1)) - 1]
        # A constant step size leaves a small bias, since a state's successive returns overlap.
        np.testing.assert_allclose(learned, exact[:, 1:-1], atol=0.35)

    @pytest.mark.parametrize("options", [{"n_step": 2}, {"lambda": 0.5}], ids=str)
    def test_off_policy_prediction_is_exact_for_a_deterministic_target(self, options):
        algorithm = {"name": "fhtd", "horizon": 3, "lr": 0.06, "num_runs": 2, "target_policy": [0, 1, 0, 0]} | options
        with trained(trial_of(CHECKERED, algorithm), 25_000) as run:
            assert run.take_metrics()["runs/value_error"] < 0.01

    def test_control_matches_backward_induction(self):
        algorithm = {"name": "tabular_fhq", "horizon": 8, "lr": 1, "epsilon": 1, "num_runs": 2}
        with trained(trial_of(CHECKERED, algorithm), 10_000) as run:
            exact = backward_induction(CHECKERED, 8, np.max).transpose(1, 2, 0)
            np.testing.assert_allclose(run.method.weights[:, 1:-1], [exact[1:-1]] * 2)

    def test_each_run_gets_exactly_its_episodes_and_state_is_restored(self):
        trial = trial_of(CHECKERED, {"name": "q_learning", "num_runs": 30, "epsilon": 0.8})
        with trained(trial) as run, trained(trial) as restored:
            while run.share_done(episodes=3) < 1:
                run.training_step(episodes=3)
            weights = run.method.weights.copy()
            run.training_step(episodes=3)
            restored.set_state(run.get_state())
            assert (run.totals["episodes"] == 3).all() and (restored.method.weights == weights).all()
            lengths, metrics = run.totals["length"] / 3, restored.take_metrics()
        assert metrics["episode/length"] == pytest.approx(lengths.mean())
        assert metrics["episode/length_stderr"] == pytest.approx(lengths.std(ddof=1) / 30**0.5)

    @pytest.mark.parametrize(("n_step", "horizons"), [(1, range(1, 9)), (3, [2, 5, 8])])
    def test_the_deep_head_for_horizon_h_learns_h_across_time_limits(self, n_step, horizons):
        algorithm = {"name": "fhq", "horizon": 8, "gamma": 1, "n_step": n_step, "hiddens": [16], "epsilon": 1}
        with trained(trial_of("toys.py:Forever", algorithm | {"lr": [[0, 1e-2], [14_000, 1e-4]]}), 14_000) as run:
            [values] = run.env_runner.module.q({"vector": torch.ones(1, 2)}).detach()
        np.testing.assert_allclose(values, [horizons] * 3, atol=0.05)

    def test_each_deep_head_pays_for_death_over_its_own_horizon(self):
        with trained(trial_of("toys.py:Forever", {"name": "fhq", "horizon": 4, "gamma": 0.5}, {"smirl": {}})) as run:
            [learner] = run.call_learners(lambda learner: learner)
        yes = torch.tensor([[True]])
        # A last reward of -8 is paid again for each later step of the head's horizon, discounted by a half.
        assert learner.returns(torch.full((1, 1, 1), -8.0), yes, yes).tolist() == [[-8, -12, -14, -15]]
        assert learner.returns(torch.full((1, 1, 1), -8.0), ~yes, yes).tolist() == [[-8] * 4]
