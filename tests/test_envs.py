"""What holds for every env of ours, and the rules of the small ones."""

import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rl_service.envs import haunted_house as house
from rl_service.envs import tetris
from rl_service.envs.batch import make_batch
from rl_service.envs.make import make_env
from rl_service.envs.settings import EnvSettings

OURS = [spec.name for spec in gym.registry.values() if spec.namespace == "rl_service"]
BATCHED = [spec.name for spec in gym.registry.values() if spec.namespace == "rl_service" and spec.vector_entry_point]


def ours(name, **kwargs):
    return EnvSettings(id=f"rl_service/{name}-v0", kwargs=kwargs)


def mean_metrics(settings, policy, num_envs):
    """Of one episode in each env. The policy maps observations and the spaces to actions."""
    envs = make_batch(settings, num_envs)
    obs, episodes = envs.reset(0), {}
    while len(episodes) < num_envs:
        step = envs.step(policy(obs["obs"], envs.spaces))
        obs = step.next_obs
        if step.ending:
            episodes = dict(zip(step.ending.envs, step.ending.metrics, strict=True)) | episodes
    envs.close()
    return {name: np.mean([episode[name] for episode in episodes.values()]) for name in episodes[0]}


def random_policy():
    rng = np.random.default_rng(0)

    def act(obs, spaces):
        if isinstance(spaces.actions, gym.spaces.Discrete):
            return rng.integers(spaces.actions.n, size=len(obs))
        return rng.uniform(spaces.actions.low, spaces.actions.high, (len(obs), *spaces.actions.shape))

    return act


def noop_policy():
    return lambda obs, spaces: np.full((len(obs), *spaces.actions.shape), spaces.noop_action or 0, spaces.actions.dtype)


@pytest.mark.filterwarnings("ignore:.*Box (observation|action) space")
@pytest.mark.parametrize("name", OURS)
def test_passes_gymnasiums_checker(name):
    with make_env(ours(name)) as env:
        check_env(env.unwrapped, skip_render_check=True)


@pytest.mark.parametrize("name", OURS)
def test_renders_without_changing_what_the_agent_sees(name):
    with make_env(ours(name), render=True) as filmed, make_env(ours(name)) as plain:
        np.testing.assert_array_equal(filmed.reset(seed=3)[0], plain.reset(seed=3)[0])
        plain.action_space.seed(0)
        for _ in range(5):
            action = plain.action_space.sample()
            np.testing.assert_array_equal(filmed.step(action)[0], plain.step(action)[0])
        picture = filmed.render()
    assert picture.dtype == np.uint8 and picture.shape[2:] == (3,)
    assert picture.std() > 5


@pytest.mark.parametrize("name", BATCHED)
def test_batched_and_single_forms_agree(name):
    settings = ours(name).model_copy(update={"max_episode_steps": 40})
    batch = make_batch(settings, 1)
    with make_env(settings) as single:
        single.action_space.seed(0)
        np.testing.assert_array_equal(batch.reset(5)["obs"][0], single.reset(seed=5)[0])
        for _ in range(100):
            action = single.action_space.sample()
            step = batch.step(np.array([action]))
            obs, reward, terminated, truncated, info = single.step(action)
            np.testing.assert_array_equal(step.next_obs["obs"][0], obs)
            assert (step.rewards[0], step.died[0]) == (reward, info.get("died", False))
            assert (step.ending is not None) == (terminated or truncated)
            if step.ending:
                assert (step.ending.terminated[0], step.ending.metrics[0]) == (terminated, info["episode_metrics"])
                np.testing.assert_array_equal(step.ending.first_obs["obs"][0], single.reset()[0])


@pytest.mark.parametrize("policy", [random_policy, noop_policy])
@pytest.mark.parametrize(
    ("name", "num_envs", "metric", "low", "high"),
    [
        ("Tetris", 50, "deaths", 8, np.inf),
        ("HumanoidCliff", 40, "fell", 0.8, 1),
        ("HumanoidTreadmill", 20, "fell", 0.8, 1),
        ("HumanoidPedestal", 40, "fell", 0.8, 1),
        ("HumanoidWalk", 10, "fell", 0.8, 1),
        ("HauntedHouse", 200, "reached_safe_room", 0, 0.05),
        ("TakeCover", 2, "deaths", 2, np.inf),
        ("DefendTheLine", 2, "deaths", 2, np.inf),
    ],
)
def test_random_and_idle_policies_fail(name, num_envs, metric, low, high, policy):
    assert low <= mean_metrics(ours(name), policy(), num_envs)[metric] <= high


@pytest.mark.parametrize("game", ["assault", "space_invaders", "carnival", "riverraid", "gravitar", "berzerk"])
def test_random_and_idle_policies_lose_lives_in_atari(game):
    random, idle = (mean_metrics(ours("Atari", game=game), policy(), 2) for policy in (random_policy, noop_policy))
    assert random["lives_lost"] > 0
    # RiverRaid waits for a first move, and Carnival's bullets outlast an idle episode.
    assert (idle["lives_lost"] > 0) == (game not in ("riverraid", "carnival"))


@pytest.mark.parametrize("policy", [random_policy, noop_policy])
def test_a_planar_walker_falls_but_never_sideways(policy):
    envs, act = make_batch(ours("HumanoidWalk", planar=True, end_on_fall=False), 1), policy()
    obs = envs.reset(0)
    for _ in range(127):
        obs = envs.step(act(obs["obs"], envs.spaces)).next_obs
    body = envs.envs[0].unwrapped
    y, _, _, roll, _, yaw = body.data.qpos[1:7]
    assert body.touched_ground and np.abs([y, roll, yaw]).max() < 0.03


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("Tetris", {"reward": "score"}),
        ("MyWayHome", {"spawn": "far"}),
        ("MyWayHome", {"noise": "yes"}),
        ("TakeCover", {"size": [48]}),
        ("TakeCover", {"skill": 9}),
        ("Atari", {"game": "Asault"}),
        ("HauntedHouse", {"chase": 2}),
        ("HauntedHouse", {"enemies": -1}),
    ],
)
def test_bad_kwargs_are_refused_by_name(name, kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        make_env(ours(name, **kwargs))


@pytest.mark.skipif(os.environ.get("MUJOCO_GL") != "egl", reason="EGL is not this machine's default")
@pytest.mark.parametrize(
    ("given", "expected"), [({}, "egl"), ({"DISPLAY": ":0"}, "None"), ({"MUJOCO_GL": "osmesa"}, "osmesa")]
)
def test_egl_is_the_default_only_without_a_display(given, expected):
    environment = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")} | given
    code = "import os, rl_service.envs; print(os.environ.get('MUJOCO_GL'))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == expected


def board(picture):
    """Rows are written from the top down."""
    cells = np.zeros((tetris.HEIGHT, tetris.WIDTH), np.uint8)
    for height, row in enumerate(reversed(picture.split())):
        cells[height] = [cell == "#" for cell in row]
    return cells


@pytest.mark.parametrize(
    ("before", "piece", "action", "after", "rows", "died"),
    [
        ("", tetris.STRAIGHT, 1, ".###", 0, False),
        ("", tetris.STRAIGHT, 7, ".###", 0, False),
        ("", tetris.STRAIGHT, 5, "...# ...# ...#", 0, False),
        ("", tetris.CORNER, 0, "##.. .#..", 0, False),
        ("", tetris.CORNER, 5, ".##. .#..", 0, False),
        ("", tetris.CORNER, 10, "..#. ..##", 0, False),
        ("", tetris.CORNER, 3, ".#.. ##..", 0, False),
        ("#... #...", tetris.STRAIGHT, 0, "###. #... #...", 0, False),
        ("#...", tetris.CORNER, 0, "##.. ##..", 0, False),
        ("##..", tetris.CORNER, 11, "...#", 1, False),
        ("###. #.#. ###.", tetris.STRAIGHT, 5, "#.##", 2, False),
        ("#... " * 7, tetris.STRAIGHT, 2, "#... " * 10, 0, False),
        ("#... " * 8, tetris.STRAIGHT, 2, "", 0, True),
        (".### " * 9 + "#.##", tetris.STRAIGHT, 1, "", 0, True),
    ],
)
def test_tetris_places_a_piece(before, piece, action, after, rows, died):
    with make_env(ours("Tetris")) as env:
        env.reset(seed=0)
        env.unwrapped.rules.boards[0], env.unwrapped.rules.pieces[0] = board(before), piece
        obs, reward, terminated, _, info = env.step(action)
    np.testing.assert_array_equal(obs[:-1], board(after).ravel())
    assert info == {"died": died, "episode_metrics": {"deaths": died, "rows": rows}}
    assert (reward, terminated) == (-100 * died, False)


def escape(obs, spaces):
    """Down, through the gap, up the wall with the doors, and through the first of them."""
    rows, columns = (obs[:, -2:].T * (house.SIDE - 1)).round()
    planes = obs[:, :-2].reshape(-1, 3, house.VIEW, house.VIEW)
    wall_on_the_right = planes[:, house.WALLS, 3, 4] == 1
    return np.select(
        [(columns < 4) & (rows < 13), wall_on_the_right & (columns == 7)], [house.DOWN, house.UP], house.RIGHT
    )


def test_a_scripted_walk_escapes_the_haunted_house():
    metrics = mean_metrics(ours("HauntedHouse", show_position=True), escape, 100)
    assert metrics["success"] == metrics["reached_safe_room"] == 1
    assert metrics["caught"] < mean_metrics(ours("HauntedHouse"), noop_policy(), 100)["caught"] / 4


def test_enemies_stay_out_of_the_safe_room():
    envs = make_batch(ours("HauntedHouse", show_position=True, chase=1.0), 20)
    obs = envs.reset(0)["obs"]
    for _ in range(150):
        columns = (obs[:, -1] * (house.SIDE - 1)).round()
        step = envs.step(np.where(columns > house.DOOR_COLUMN, house.STAY, escape(obs, envs.spaces)))
        obs = step.next_obs["obs"]
        assert not step.died[columns > house.DOOR_COLUMN].any()
    enemies = obs[:, :-2].reshape(-1, 3, house.VIEW, house.VIEW)[:, house.ENEMIES]
    assert (columns == house.DOOR_COLUMN + 1).all()
    assert enemies[..., :2].any() and not enemies[..., 2:].any()


def test_doors_move_between_episodes():
    with make_env(ours("HauntedHouse")) as env:
        layouts = set()
        for seed in range(10):
            env.reset(seed=seed)
            layouts.add(tuple(np.flatnonzero(env.unwrapped.rules.planes[0, house.DOORS])))
    assert len(layouts) > 5 and {len(doors) for doors in layouts} == {house.NUM_DOORS}


def test_show_position_only_appends_the_cell():
    with make_env(ours("HauntedHouse")) as hidden, make_env(ours("HauntedHouse", show_position=True)) as shown:
        for env in (hidden, shown):
            env.reset(seed=0)
        for action in [house.LEFT] * 3 + [house.DOWN] * 15:
            view, with_cell = hidden.step(action)[0], shown.step(action)[0]
            np.testing.assert_array_equal(view, with_cell[:-2])
    assert (view.dtype, with_cell.dtype) == (np.uint8, np.float32)
    assert with_cell[-2:].tolist() == [15 / 16, 1 / 16]


def test_the_treadmill_carries_a_limp_body_at_the_belts_speed():
    with make_env(ours("HumanoidTreadmill", distance=4.0, speed=0.5)) as env:
        env.reset(seed=0)
        x = [env.step(np.zeros(17))[0][0] for _ in range(128)]
    assert x[-1] - x[-41] == pytest.approx(-0.5, abs=0.08)


def test_the_pedestal_pushes_and_throws():
    with make_env(ours("HumanoidPedestal", width=20.0, distance=10.0)) as env:
        env.reset(seed=0)
        model, data, forces, hits = env.unwrapped.model, env.unwrapped.data, set(), 0
        box, torso = model.geom("thrown").id, model.body("torso").id
        for _ in range(400):
            env.step(np.zeros(17))
            forces.add(np.linalg.norm(data.xfrc_applied[torso]))
            pairs = data.contact.geom[(data.contact.geom == box).any(1)]
            hits += (model.body_rootid[model.geom_bodyid[pairs]] == torso).any()
    assert hits and 0 in forces and len(forces) > 8
    assert all(50 <= force <= 100 for force in forces - {0})


@pytest.mark.parametrize("end_on_fall", [True, False])
def test_walk_pays_for_speed_until_the_body_touches_the_ground(end_on_fall):
    with make_env(ours("HumanoidWalk", end_on_fall=end_on_fall)) as env:
        env.reset(seed=0)
        assert env.step(np.zeros(17))[1] == pytest.approx(np.exp(-1.5), abs=0.02)
        env.reset(seed=0)
        env.unwrapped.data.qvel[0] = 1
        steps = [env.step(np.zeros(17)) for _ in range(60)]
    assert steps[0][1] == pytest.approx(1, abs=0.01) and not steps[0][2]
    _, reward, terminated, _, info = steps[-1]
    assert (reward, terminated, info["episode_metrics"]) == (0, end_on_fall, {"fell": True, "touched_ground": True})


def test_an_env_can_be_named_by_its_module_and_class():
    env = make_env(EnvSettings(id="gymnasium.envs.classic_control.cartpole:CartPoleEnv", max_episode_steps=3))
    env.reset(seed=0)
    assert [env.step(step % 2)[3] for step in range(3)] == [False, False, True]
