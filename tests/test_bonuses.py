"""Episodic bonuses, products, balancing and coverage, against numbers worked by hand."""

import numpy as np
import pytest
import torch

from rl_service.core.columns import select
from rl_service.core.fragment import Steps
from rl_service.envs.batch import make_batch
from rl_service.errors import InputError
from rl_service.networks.waves import InputsWithWaves
from rl_service.rewards.balance import BONUS_DEVIATION
from rl_service.rewards.base import Bonus, Transitions
from rl_service.rewards.e3b import add_to_ellipses
from rl_service.rewards.fact_count import FactCount
from rl_service.rewards.registry import BUILT_IN, reward_class
from rl_service.rollout.collector import Collector
from rl_service.rollout.coverage import KEPT_CELLS, Coverage
from tests.helpers import module_of, trained, trial_of
from tests.test_algorithms import QUICK
from tests.test_curiosity import in_numpy, rewards_and_steps, standardized

MAZE = "rl_service/PointMaze-v0"
LAKE = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}, "max_episode_steps": 9}


def rewards_of(sections, env=MAZE):
    torch.manual_seed(0)
    return module_of(trial_of(env, "random", sections)).rewards


def fragments(env, rewards, lengths):
    trial = trial_of(env, "random", rewards)
    torch.manual_seed(0)
    collector = Collector(module_of(trial), make_batch(trial.settings.env, 3), seed=0)
    return collector.agent.rewards, [collector.collect(length, True).fragment for length in lengths]


def episodes_so_far(pieces):
    """For each step of each env, its episode's observations up to the one that it reached."""
    seen = {}
    for piece, fragment in enumerate(pieces):
        for time, env in np.ndindex(fragment.ended.shape):
            if fragment.episode_step[time, env] == 0:
                seen[env] = [fragment.obs["obs"][time, env]]
            seen[env] = [*seen[env], fragment.next_obs["obs"][time, env]]
            yield pieces[piece].rewards[time, env, 0], np.array(seen[env])


@pytest.mark.parametrize("first_visit", [False, True])
def test_episodic_counts_outlast_fragments_and_end_with_episodes(first_visit):
    _, pieces = fragments(LAKE, {"episodic_count": {"first_visit": first_visit}}, [4, 1, 25])
    for reward, cells in episodes_so_far(pieces):
        visits = (cells == cells[-1]).sum()
        assert reward == pytest.approx(float(visits == 1) if first_visit else visits**-0.5)


def test_fact_count_pays_for_the_rarest_fact_that_is_new_in_the_episode():
    # One env with two entries: (0, 0) (1, 0) (1, 1) (0, 1), and in its next episode (0, 0) (1, 2).
    bonus = FactCount(FactCount.Settings(bin_width=1), rewards_of({"task": {}}).spaces)
    obs, reached = torch.tensor([[[0.0, 0], [1, 0], [1, 1], [0, 0]], [[1, 0], [1, 1], [0, 1], [1, 2]]])
    steps = Transitions({"obs": obs}, None, {"obs": reached}, None, None, None)

    def pay():
        steps.state = bonus.recall(bonus.new_memory(1), steps, torch.tensor([[True], [False], [False], [True]]))
        return bonus(steps).tolist()

    # The third state is new, but both of its facts are known.
    assert pay() == [1, 1, 0, 1]
    bonus.update_statistics(steps)
    # The first fact was paid for twice, and is passed over in the last step for one that never was.
    assert bonus(steps).tolist() == pytest.approx([3**-0.5, 2**-0.5, 0, 3**-0.5])
    assert pay() == pytest.approx([3**-0.5, 2**-0.5, 0, 1])


def test_facts_outlast_fragments_and_end_with_episodes():
    _, pieces = fragments(LAKE, {"fact_count": {}}, [4, 1, 25])
    for reward, cells in episodes_so_far(pieces):
        assert reward == float((cells == cells[-1]).sum() == 1)


def test_a_grids_square_is_one_fact():
    env = {"id": "MiniGrid-Empty-5x5-v0", "observation_keys": ["image"]}
    bonus = rewards_of({"fact_count": {}}, env).by_name["fact_count"]
    grids = torch.zeros(4, 7, 7, 3, dtype=torch.uint8)
    grids[:, 2, 5] = torch.tensor([[0, 0, 0], [4, 0, 0], [0, 0, 1], [4, 0, 1]])
    facts = bonus.binning.facts({"image": grids}, bonus.multipliers)
    assert facts.shape == (4, 49) and len(facts.unique()) == 48 + 4


def test_an_ellipse_by_hand():
    inverse = 10 * torch.eye(2)[None]
    east, north = torch.eye(2)[:, None, :, None]
    assert [add_to_ellipses(inverse, phi).item() for phi in (east, east, north)] == pytest.approx([10, 1 / 1.1, 10])


@pytest.mark.parametrize("averaged", [False, True])
def test_e3b_equals_its_formula(averaged):
    e3b = {"feature_size": 4, "averaged": averaged}
    rewards, pieces = fragments({"id": MAZE, "max_episode_steps": 7}, {"e3b": e3b}, [4, 1, 12])
    for reward, points in episodes_so_far(pieces):
        *earlier, phi = in_numpy(rewards.by_name["e3b"].projection, points)
        covariance = (0.1 * np.eye(4) + np.transpose(earlier) @ earlier) / (len(earlier) if averaged else 1)
        assert reward == pytest.approx(phi @ np.linalg.solve(covariance, phi), rel=1e-3)


def test_noveld_equals_its_formula():
    rewards, steps = rewards_and_steps(MAZE, {"noveld": {"alpha": 0.8, "bin_width": 1}})
    rewards.update_statistics(steps)
    nets = rewards.by_name["noveld"].distillation
    before, after = (
        np.linalg.norm(in_numpy(nets.predictor[1], x) - in_numpy(nets.target[1], x), axis=1)
        for x in (standardized(steps, key, 5) for key in ("obs", "next_obs"))
    )
    is_new = steps.states["noveld"][:, 0].numpy() == 1
    assert 0 < is_new.mean() < 1
    expected = np.maximum(after - 0.8 * before, 0) * is_new
    np.testing.assert_allclose(rewards.score(steps).detach()[:, 0], expected, atol=1e-4)
    assert rewards.losses(steps)["noveld"].item() == pytest.approx(after.mean(), rel=1e-4)


def test_re3_equals_its_formula():
    rewards, steps = rewards_and_steps(MAZE, {"re3": {"k": 5}}, length=250)
    rewards.update_statistics(steps)
    features = in_numpy(rewards.by_name["re3"].features.target[1], standardized(steps, "next_obs", 100, 0))
    distances = np.sort(np.linalg.norm(features[:50, None] - features, axis=2))
    np.testing.assert_allclose(
        rewards.score(select(steps, slice(50)))[:, 0], np.log1p(100 * distances[:, 4]), atol=0.01
    )


def test_re3_keeps_an_even_sample_of_all_states():
    re3 = rewards_of({"re3": {"feature_size": 1, "memory_size": 1000}}).by_name["re3"]
    for start in range(0, 100_000, 500):
        re3._keep_a_sample(torch.arange(start, start + 500.0)[:, None], start)
    assert np.histogram(re3.kept, 4, (0, 100_000))[0] == pytest.approx([250] * 4, abs=45)


def test_disagreement_equals_its_formula():
    rewards, steps = rewards_and_steps(MAZE, {"disagreement": {"num_models": 3, "sample_share": 1}})
    rewards.update_statistics(steps)
    reward = rewards.by_name["disagreement"]
    before, after = (in_numpy(reward.features.target[1], standardized(steps, key, 5)) for key in ("obs", "next_obs"))
    guesses = np.stack([in_numpy(model, np.hstack([before, steps.actions])) for model in reward.models])
    np.testing.assert_allclose(rewards.score(steps).detach()[:, 0], guesses.var(0).mean(1), rtol=1e-3)
    assert rewards.losses(steps)["disagreement"].item() == pytest.approx(np.square(guesses - after).mean(), rel=1e-3)


@pytest.mark.parametrize("name", ["icm", "rnd", "noveld", "disagreement"])
def test_only_a_few_numbers_get_waves(name):
    for env, octaves in {MAZE: 4, "Acrobot-v1": 2, "Hopper-v5": 1, "HalfCheetah-v5": 0, "FrozenLake-v1": 0}.items():
        waves = [part for part in rewards_of({name: {}}, env).modules() if isinstance(part, InputsWithWaves)]
        assert [part.frequencies.tolist() for part in waves] == [[1, 2, 4, 8][:octaves]]
    with pytest.raises(InputError, match=f"rewards.{name}.octaves.*no effect"):
        rewards_of({name: {"octaves": 2}}, "FrozenLake-v1")


def test_rnd_finds_new_ground_just_beyond_the_old():
    def error_beyond_over_within(octaves):
        rnd = rewards_of({"rnd": {"octaves": octaves}}).by_name["rnd"]
        within = {"obs": torch.rand(512, 2)}
        rnd.see(within)
        adam = torch.optim.Adam(rnd.predictor.parameters(), 1e-3)
        for _ in range(400):
            adam.zero_grad()
            (error := rnd.errors(within).square().mean()).backward()
            adam.step()
        return (
            rnd.errors({"obs": within["obs"] * torch.tensor([0.2, 1]) + torch.tensor([1, 0])}).square().mean() / error
        )

    assert error_beyond_over_within(None) > 3 * error_beyond_over_within(0)


def test_a_product_by_hand():
    rewards = rewards_of({"rnd": {"times": "E3B", "normalize": "none", "weight": 2}})
    assert list(rewards.by_name) == ["e3b", "rnd"]
    assert rewards.mixer(torch.tensor([3.0, 5.0])).tolist() == [0, 30]


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"rnd": {"times": "e3bb"}}, "Did you mean 'e3b'"),
        ({"rnd": {"times": "rnd"}}, "two different rewards"),
        ({"rnd": {"times": "e3b"}, "e3b": {"times": "count"}}, "has a factor itself"),
        ({"task": {"weight": [[0, 1], [1, 0]]}}, "not shares of the budget"),
    ],
)
def test_what_cannot_be_meant_is_refused(sections, words):
    with pytest.raises(InputError, match=words):
        trial_of(MAZE, "ppo", sections)


def test_under_replay_the_episodic_factor_is_stored_and_the_lifelong_one_rescored(ray_cluster):
    sections = {"e3b": {"weight": 1, "times": "rnd"}}
    with trained(trial_of(MAZE, QUICK["sac"], sections), 400) as run, torch.no_grad():
        [learner] = run.call_learners(lambda learner: learner)
        windows = learner.replay.sample(50, 1, np.random.default_rng(0))
        stored = torch.from_numpy(learner.replay.stored.rewards[windows.positions[:, 0]])
        fresh = learner.rewards.score_one("rnd", learner.read_steps(*windows.positions.T))
        torch.testing.assert_close(learner.prepare_batch(windows).reward, stored[:, 0] * fresh)
        assert not torch.allclose(fresh, stored[:, 1], rtol=0.1)
        assert {"reward/e3b", "reward/rnd"} <= run.take_metrics().keys()


@pytest.mark.parametrize(
    ("sections", "paid"),
    [
        ({"task": {}, "rnd": {}}, "balance(rnd) + balance(task)"),
        ({"task": {}, "rnd": {"normalize": "scale"}}, "scale(rnd) + task"),
        ({"task": {"normalize": "none"}, "count": {}}, "balance(count) + task"),
        ({"task": {}, "count": {"weight": 0}}, "0 x count + task"),
        ({"rnd": {}}, "scale(rnd)"),
        ({"task": {}, "rnd": {"times": "e3b"}}, "0 x e3b + balance(rnd x e3b) + balance(task)"),
    ],
)
def test_a_bonus_and_the_task_are_balanced_when_both_are_paid(sections, paid):
    assert trial_of(MAZE, "ppo", sections).settings.reward_sum() == paid


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_balancing_by_hand(unit):
    mixer = rewards_of({"task": {}, "count": {}}).mixer
    # The bonus has mean 2 and deviation 1. The task pays 5 once, and costs nothing.
    raw = np.zeros((100, 1, 2), np.float32)
    raw[:, 0, 0], raw[0, 0, 1] = [1, 3] * 50, 5
    mixer.update(raw * np.float32([1 / unit, unit]))
    probes = torch.tensor([[3.0, 5], [-50, 0], [50, -1]]) * torch.tensor([1 / unit, unit])
    expected = np.array([[1, 1], [-1, 0], [3, -0.2]]) * [BONUS_DEVIATION, 1]
    np.testing.assert_allclose(mixer(probes), expected, rtol=1e-4)
    # A death is paid what the dullest life would be.
    cost = mixer.pay(probes, torch.tensor([True, False, False]), 99) - mixer(probes)
    np.testing.assert_allclose(cost, [[-99 * BONUS_DEVIATION, 0], [0, 0], [0, 0]], atol=1e-6)
    # Steady gains leave the task's size at its largest reward.
    mixer.update(np.full((100, 1, 2), [2 / unit, 2 * unit], np.float32))
    assert mixer(probes)[0, 1].item() == pytest.approx(1)
    # Now the mean cost is 1, and 33 of those are more than the largest reward.
    mixer.update(np.full((100, 1, 2), [2 / unit, -3 * unit], np.float32))
    assert mixer(probes)[0, 1].item() == pytest.approx(5 / 33)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if issubclass(reward_class(name), Bonus)])
def test_a_bonus_does_not_depend_on_the_observations_units(name):
    scores = []
    for scale in (1, 2**-10):
        rewards, steps = rewards_and_steps({"id": MAZE, "kwargs": {"scale": 2**6 * scale}}, {name: {}}, 250)
        rewards.update_statistics(steps)
        first = steps.episode_step.view(250, 4) == 0
        steps.states |= rewards.recall(rewards.new_memories(4), steps, first)
        scores.append(rewards.score(steps).detach())
    assert scores[0].std() > 0
    assert torch.isclose(*scores, rtol=1e-3, atol=1e-5).float().mean() > 0.99


def test_weights_and_the_entropy_bonus_follow_their_schedules(ray_cluster):
    algorithm = QUICK["ppo"] | {"entropy_coeff": [[0, 4], [512, 0]]}
    sections = {"task": {}, "count": {"normalize": "none", "weight": [[0, 0], [512, 0], [1024, 1e6]]}}
    with trained(trial_of("toys.py:Forever", algorithm, sections), 256) as run:
        [learner] = run.call_learners(lambda learner: learner)
        assert (learner.entropy_coeff, run.take_metrics()["share/count"]) == (2, 0)
        run.training_step(), run.take_metrics(), run.training_step()
        assert (learner.entropy_coeff, learner.rewards.mixer.weights[0]) == (0, 5e5)
        assert run.take_metrics()["share/count"] > 0.99


def test_coverage_by_hand():
    rewards, pieces = fragments(LAKE, {"task": {}}, [40, 7, 40])
    coverage = Coverage(rewards.spaces, 3)
    for fragment in pieces:
        coverage.add(fragment, 0)
    steps = [cells for _, cells in episodes_so_far(pieces)]
    visits = np.bincount([cells[-1] for cells in steps] + [cells[0] for cells in steps if len(cells) == 2])
    assert dict(zip(coverage.points[:, 0], coverage.visits, strict=True)) == {c: n for c, n in enumerate(visits) if n}
    # An episode is counted once the next has begun.
    ended = np.concatenate([fragment.ended for fragment in pieces])[:-1].ravel()
    sizes = [len(set(cells)) for cells, is_last in zip(steps, ended, strict=False) if is_last]
    expected = {"exploration/states": np.count_nonzero(visits), "exploration/episode_states": np.mean(sizes)}
    assert {name: value for name, value in coverage.take_metrics().items() if name in expected} == pytest.approx(
        expected
    )


def test_coverage_estimates_many_states_and_finds_the_first_success():
    rewards, [fragment] = fragments(MAZE, {"task": {}}, [10_000])
    coverage = Coverage(rewards.spaces, 3)
    fragment.episode_step[1:] = 1
    fragment.next_obs["obs"][:] = np.indices((150, 200)).T.reshape(10_000, 3, 2)
    fragment.terminated[:], fragment.died[:] = False, False
    fragment.terminated[[2, 5, 9], 1], fragment.died[2, 1] = True, True
    coverage.add(fragment, 100), coverage.add(fragment, 200)
    metrics = coverage.take_metrics()
    assert len(coverage.points) == KEPT_CELLS and metrics["exploration/states"] == pytest.approx(30_000, rel=0.05)
    assert metrics["exploration/first_success"] == 100 + 5 * 3 + 2


def test_an_env_with_a_known_goal_reports_success_and_is_not_charged_for_it():
    trial = trial_of({"id": "MountainCar-v0", "max_episode_steps": 5}, "random")
    collector = Collector(module_of(trial), make_batch(trial.settings.env, 2), seed=0)
    collector.envs.envs[0].unwrapped.state = (0.49, 0.07)
    fragment, episodes = collector.collect(5, True)
    assert [episode.metrics["success"] for episode in episodes] == [1, 0] and not fragment.died.any()


def test_metra_by_hand():
    metra = (rewards := rewards_of({"metra": {"discrete": True, "num_skills": 2, "hiddens": []}})).by_name["metra"]
    with torch.no_grad():
        metra.projection.layers[0].weight.copy_(torch.eye(2))
    obs, next_obs, none = {"obs": torch.zeros(2, 2)}, {"obs": torch.tensor([[3.0, 1], [0.5, 0]])}, torch.zeros(2)
    steps = Steps(obs, torch.zeros(2, 2), next_obs, none, none, {"metra": torch.eye(2)}, {})
    assert rewards.score(steps)[:, 0].tolist() == pytest.approx([2, -0.5])
    # The margins are 1 - 5, and the slack.
    margin, loss = (-4 + 1e-3) / 2, rewards.losses(steps)["metra"]
    assert loss.item() == pytest.approx(np.log(30) * margin - 0.75 - 30 * margin, rel=1e-5)
    assert torch.autograd.grad(loss, metra.log_lambda)[0].item() == pytest.approx(margin)


def test_a_metra_skill_points_at_its_goal():
    metra = rewards_of({"metra": {"hiddens": [], "position": [1], "goal": [5]}}).by_name["metra"]
    metra.projection.layers[0].weight.copy_(torch.tensor([[7.0, 3], [9, -4]]))
    skills = metra.begin({"obs": torch.tensor([[1.0, 2], [6, 8]])}, None)
    np.testing.assert_allclose(skills, [[0.6, -0.8], [-0.6, 0.8]], rtol=1e-5)
