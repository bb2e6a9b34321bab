import pytest

from rl_service.errors import InputError
from rl_service.spec.load import Options, load_experiments, tuned_examples
from tests.helpers import experiment_of, write_spec

BASE = """\
env: {id: CartPole-v1}
algorithm:
  name: ppo
  lr: 1e-3
stop: {env_steps: 2e5}
"""
ARMS = """\
env: {id: rl_service/Tetris-v0, kwargs: {reward: rows}}
algorithm: {name: dqn, gamma: 0.9, hiddens: [32]}
rewards:
  smirl: {density: bernoulli}
stop: {env_steps: 1000}
seeds: 2
variants:
  smirl:
  oracle: {rewards: {task: {}}}
  random: {algorithm: {name: random}}
  other: {env: {id: CartPole-v1}, rewards: {task: {}}, algorithm: {gamma: null}}
profiles:
  paper: {seeds: [5, 7, 9], stop: {env_steps: 3e6}, variants: {other: null}}
"""


def settings_by_variant(spec, **options):
    return {trial.variant: trial.settings for trial in experiment_of(spec, **options).trials}


def identity(spec, **options):
    return experiment_of(spec, **options).trials[0].identity


def test_trials_are_variants_times_grid_times_seeds():
    spec = BASE.replace("1e-3", "{grid_search: [1e-4, 2.5e-3]}") + "seeds: 2\nvariants: {a: {}, off: {}}"
    trials = experiment_of(spec).trials
    expected = [f"{v}/lr={lr}/seed={s}" for v in ("a", "off") for lr in (0.0001, 0.0025) for s in (0, 1)]
    assert [trial.name for trial in trials] == expected
    assert len({trial.identity for trial in trials}) == 8


def test_variants_merge_by_key_but_replace_rewards_and_other_algorithms_and_envs():
    arms = settings_by_variant(ARMS)
    assert list(arms["oracle"].rewards) == ["task"] and arms["oracle"].algorithm.gamma == 0.9
    assert arms["random"].algorithm.model_dump() == {"name": "random"}
    assert arms["other"].env.kwargs == {} and arms["smirl"].env.kwargs == {"reward": "rows"}
    assert (arms["other"].algorithm.gamma, arms["other"].algorithm.hiddens) == (0.99, [32])


def test_profile_then_set_then_variants():
    trials = experiment_of(ARMS, profile="paper", assignments=["stop.env_steps=5e3", "algorithm.lr=1e-2"]).trials
    assert [(t.variant, t.seed) for t in trials] == [(v, s) for v in ("smirl", "oracle", "random") for s in (5, 7, 9)]
    assert {t.settings.stop.env_steps for t in trials} == {5000}
    assert [getattr(t.settings.algorithm, "lr", None) for t in trials[::3]] == [0.01, 0.01, None]


def test_set_on_one_variants_reward_keeps_its_other_settings():
    arms = settings_by_variant(ARMS, assignments=["variants.smirl.rewards.smirl.weight=2"])
    assert (arms["smirl"].rewards["smirl"]["weight"], arms["smirl"].rewards["smirl"]["density"]) == (2, "bernoulli")
    assert arms["random"].rewards["smirl"]["weight"] == 1


def test_null_removes_an_entry():
    arms = settings_by_variant(ARMS, assignments=["variants.other=null", "variants.oracle.algorithm.gamma=null"])
    assert list(arms) == ["smirl", "oracle", "random"]
    assert (arms["oracle"].algorithm.gamma, arms["smirl"].algorithm.gamma) == (0.99, 0.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assignments": ["algorithm.lr=1"], "variants": ["random"]}, "reaches no trial"),
        ({"assignments": ["rewards.smirl.weight=2"], "variants": ["oracle"]}, "reaches no trial"),
        ({"assignments": ["variants.orcle.seeds=1"]}, "Did you mean 'oracle'"),
        ({"assignments": ["algorithm.gama=1"]}, "--set algorithm.gama=1: .*Did you mean 'gamma'"),
        ({"assignments": ["algorithm.tau=null"]}, "no such entry"),
        ({"assignments": ["seeds"]}, "a.b=value"),
        ({"variants": ["smril"]}, "Did you mean 'smirl'"),
        ({"profile": "papr"}, "Did you mean 'paper'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        experiment_of(ARMS, **options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lr:", "gamam:", r"spec.yaml:4: algorithm.gamam: unknown setting. Did you mean 'gamma'\?"),
        ("stop:", "stpo:", r"spec.yaml:5: stpo: .*Did you mean 'stop'\?"),
        ("  lr: 1e-3", "  lr: 1\n  lr: 2", "spec.yaml:5: 'lr' is repeated"),
        ("1e-3", "fast", "spec.yaml:4: algorithm.lr.*valid number"),
        ("1e-3", "true", "spec.yaml:4: algorithm.lr.*number"),
        ("algorithm:\n  name: ppo", "algorithm:\n  name:\xa0ppo", "no-break space"),
        ("1e-3", ".nan", "spec.yaml:4: algorithm.lr"),
        ("1e-3", "[[5, 1], [0, 2]]", "spec.yaml:4: .*rising steps"),
        ("1e-3", "[[0, 1e-2], [1.0, 0]]", "spec.yaml:4: algorithm.lr: .*not shares of the budget"),
        ("1e-3", "[[0, 1e-2], [100, 0]]", "ends at env step 100, and would first count at step 2,048"),
        ("1e-3", "[[0, 1e-2], [0.5, 0]]", "not shares of the budget"),
        ("CartPole-v1", "CartPole-v1, kwargs: {a: !!set {1}}", "spec.yaml:1: !!set cannot be stored"),
        ("lr: 1e-3", "gamma: 1.5", "spec.yaml:4: algorithm.gamma: .*less than or equal to 1"),
        ("lr: 1e-3", "activation: tan", "Did you mean 'tanh'"),
        ("2e5", "2.5", "spec.yaml:5: stop.env_steps"),
        ("CartPole-v1", "CartPol-v1", "spec.yaml:1: .*Did you mean 'CartPole-v1'"),
        ("CartPole-v1", "CartPole-v1, kwargs: {colour: 1}", "spec.yaml:1: .*colour"),
        ("name: ppo", "name: ppp", "spec.yaml:3: .*Did you mean 'ppo'"),
        ("name: ppo", "name: sac", "spec.yaml:3: .*sac needs continuous"),
        ("stop: {env_steps: 2e5}", "", "stop: is missing"),
        ("env_steps: 2e5", "episodes: 5", "for the online methods"),
        ("  lr", "\tlr", "spec.yaml:4: not valid YAML.*not tabs"),
        ("1e-3", "!!python/object/apply:os.getcwd []", "not valid YAML"),
        ("1e-3", "{grid_search: [1, 1]}", "would learn the same thing"),
        ("1e-3", "{loguniform: [0, 1]}", "both above 0"),
        ("stop", "rewards: {smril: {}}\nstop", "spec.yaml:5: .*Did you mean 'smirl'"),
        ("stop", "rewards: {smirl: {density: bernoulli}}\nstop", r"spec.yaml:5: .*\[0, 1\]"),
        ("stop", "rewards: {smirl: {lr: 1}}\nstop", "rewards.smirl.lr: has no effect"),
        ("stop", "rewards: {'toys.py:WrongShape': {}}\nstop", r"toys.py:WrongShape must return .*\[3\], not \[3, 4\]"),
        ("stop", "rewards: {'toys.py:Toy': {}}\nstop", "must be a subclass"),
        ("CartPole-v1", "'toys.py:Liar'", r"toys.py:Liar: reset\(\) returned 'obs' with shape \(3,\)"),
        ("CartPole-v1", "'toys.py:Butons'", "toys.py has no 'Butons'. Did you mean 'Buttons'"),
        ("CartPole-v1", "'toy.py:Buttons'", "Did you mean 'toys.py'"),
        ("stop", "seeds: 0\nstop", "spec.yaml:5: seeds"),
        ("stop", "seeds: 9000\nvariants: {a: {}, b: {}}\nstop", "18,000 trials are past the limit"),
        ("stop", "num_samples: 3\nstop", "no effect"),
        ("stop", "claims: [{metric: m, above: nobody}]\nstop", "spec.yaml:5: .*no variant 'nobody'"),
        ("stop", "variants: {a: {sedes: 1}}\nstop", "Did you mean 'seeds'"),
        ("stop", "resources: {num_learners: 3}\nstop", "cannot be shared evenly"),
    ],
)
def test_bad_specs_get_one_line_that_names_the_cause(old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        experiment_of(BASE.replace(old, new))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("algorithm", "env", "message"),
    [
        ({"name": "fhq", "horizon": 0}, "CartPole-v1", "algorithm.horizon"),
        ({"name": "fhq"}, "Pendulum-v1", "fhq needs discrete actions, and the env has continuous"),
        ({"name": "fhq", "tau": 0.1}, "CartPole-v1", "no effect without a target network"),
        ({"name": "fhtd"}, "CartPole-v1", "needs Discrete observations"),
        ({"name": "td", "initial_weights": [1, 2]}, "rl_service/Baird-v0", "8 features"),
        ({"name": "td", "behaviour_policy": [1, 0], "target_policy": [0, 1]}, "rl_service/Baird-v0", "never does"),
    ],
)
def test_algorithms_refuse_what_they_cannot_do(algorithm, env, message):
    with pytest.raises(InputError, match=message):
        experiment_of({"env": {"id": env}, "algorithm": algorithm, "stop": {"env_steps": 1}})


def test_limits_on_size_and_aliases():
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 10)}]" for i in range(1, 10)]
    for text, message in [
        ("\n".join(["a0: &a0 [1]", *levels]), "aliases expand"),
        (BASE + "#" * 2**20, "1 MiB"),
        ("a: &a [*a]", "nested past"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested past"),
    ]:
        with pytest.raises(InputError, match=message):
            experiment_of(text)


def test_scientific_numbers_and_letter_case():
    spec = BASE.replace("CartPole-v1", "pendulum-V1, kwargs: {g: 981e-2}").replace("ppo", "PPO")
    settings = experiment_of(spec + "rewards: {SMiRL: {density: Gaussian}}").trials[0].settings
    assert (settings.env.kwargs, settings.algorithm.name, settings.stop.env_steps) == ({"g": 9.81}, "ppo", 200_000)
    assert settings.rewards["smirl"]["density"] == "gaussian"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    (tmp_path / "spec.yaml").write_bytes(BASE.replace("\n", "\r\n").encode(encoding))
    assert load_experiments([tmp_path / "spec.yaml"], Options())[0].trials[0].identity == identity(BASE)


def test_identity_follows_only_what_changes_learning():
    same = ["stop.env_steps=7", "algorithm.gamma=0.99", "evaluation.episodes=3", "description=x", "rewards.task={}"]
    same += ["resources.num_cpus_for_main_process=0.5", "algorithm.name=PPO"]
    assert {identity(BASE, assignments=[change]) for change in same} == {identity(BASE)}
    other = ["algorithm.gamma=0.9", "seeds=[1]", "rewards.task.weight=2", "resources.num_envs_per_env_runner=2"]
    assert len({identity(BASE), *(identity(BASE, assignments=[change]) for change in other)}) == 5


def test_identity_is_stable_across_releases():
    assert identity(BASE) == "b237a74810bf"


def test_random_search_draws_the_same_points_when_more_are_asked_for():
    spec = BASE.replace("lr: 1e-3", "lr: {loguniform: [1e-5, 1e-2]}\n  gamma: {uniform: [0.9, 1]}")
    few, many = (experiment_of(f"{spec}num_samples: {count}").trials for count in (3, 200))
    assert [t.identity for t in few] == [t.identity for t in many[:3]]
    rates = sorted(t.settings.algorithm.lr for t in many)
    assert rates[0] >= 1e-5 and 1e-4 < rates[100] < 1e-3 and rates[-1] <= 1e-2
    assert all(0.9 <= t.settings.algorithm.gamma <= 1 for t in many)


def test_smoke_keeps_every_variant_for_one_seed():
    trials = experiment_of(ARMS, profile="paper", smoke=True).trials
    assert [(t.variant, t.seed) for t in trials] == [("smirl", 5), ("oracle", 5), ("random", 5)]
    assert all(t.smoke and t.settings.stop.env_steps < 1000 for t in trials)


@pytest.mark.parametrize("name", tuned_examples())
def test_tuned_examples_are_valid_in_every_profile(name):
    text = tuned_examples()[name].read_text()
    if "backend: envpool" in text:
        pytest.importorskip("envpool")
    has_paper = "\n  paper:" in text
    for profile in (None, "paper") if has_paper else (None,):
        [experiment] = load_experiments([name], Options(profile=profile))
        assert experiment.overview.description and experiment.trials


def test_the_command_exits_2_without_a_traceback(cli, tmp_path):
    write_spec(tmp_path, BASE.replace("lr", "lrr"))
    result = cli("tune", "spec.yaml", expect=2)
    assert result.stderr == "rl-service: spec.yaml:4: algorithm.lrr: unknown setting. Did you mean 'lr'?\n"
    assert not (tmp_path / "rl_results").exists()


PLAIN = {"env": {"id": "CartPole-v1"}, "algorithm": {"name": "ppo"}, "stop": {"env_steps": 1}}


@pytest.mark.parametrize("variants", [None, {}])
def test_no_variants_is_the_default_one(variants):
    assert [trial.name for trial in experiment_of(PLAIN | {"variants": variants}).trials] == ["default/seed=0"]


def test_close_grid_points_have_names_of_their_own():
    spec = PLAIN | {"algorithm": {"name": "ppo", "gamma": {"grid_search": [0.99999, 0.999999]}}}
    assert [trial.arm for trial in experiment_of(spec).trials] == ["default/gamma=0.99999", "default/gamma=0.999999"]


def test_set_reaches_a_variant_whose_name_begins_with_anothers():
    spec = PLAIN | {"variants": {"b1": {}, "b1.5": {"algorithm": {"gamma": 0.9}}}}
    trials = experiment_of(spec, assignments=("variants.b1.5.algorithm.lr=0.5",)).trials
    assert [trial.settings.algorithm.lr for trial in trials] == [3e-4, 0.5]


def test_the_evaluation_env_keeps_its_kwargs_however_its_id_is_spelt():
    env = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
    [trial] = experiment_of(PLAIN | {"env": env, "evaluation": {"env": {"id": "frozenlake-v1"}}}).trials
    assert trial.settings.evaluation_env.kwargs == {"is_slippery": False}
