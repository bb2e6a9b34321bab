"""`convert`, on files in the form of RLlib's old tuned examples."""

import pytest

from rl_service.cli import main
from rl_service.spec import rllib_names
from rl_service.spec.load import Options, load_experiments

PPO = """
my-cartpole:
    env: CartPole-v1
    run: PPO
    num_samples: 2
    checkpoint_freq: 5
    stop:
        sampler_results/episode_reward_mean: 150
        timesteps_total: 100000
        training_iteration: 40
    config:
        framework: tf
        lambda: .9
        lr: 0.01
        lr_schedule: [[0, 3e-4], [50000, 0]]
        num_sgd_iter: {grid_search: [3, 6]}
        kl_coeff: 0.5
        observation_filter: MeanStdFilter
        num_workers: 0
        env_config: {sutton_barto_reward: true}
        model:
            fcnet_hiddens: [32]
            fcnet_activation: linear
            vf_share_layers: true
"""
SEVERAL = """
pong:
    run: DQN
    env: PongNoFrameskip-v4
    stop: {time_total_s: 60}
    config:
        hiddens: [128]
        buffer_size: 2e4
        rollout_fragment_length: 4
        num_envs_per_worker: '2'
        exploration_config: {epsilon_timesteps: 200000, final_epsilon: 0.01}
swing:
    run: SAC
    config:
        env: Pendulum-v0
        seed: 42
        target_entropy: auto
        train_batch_size: 64
        training_intensity: 16
        optimization: {actor_learning_rate: 1e-3, critic_learning_rate: 1e-3, entropy_learning_rate: 1e-4}
other:
    run: IMPALA
    env: CartPole-v1
"""


@pytest.fixture
def convert(tmp_path, capsys):
    def run(text, check=True):
        (tmp_path / "old.yaml").write_text(text)
        assert main(["convert", str(tmp_path / "old.yaml")]) == 0
        printed = capsys.readouterr()
        (tmp_path / "new.yaml").write_text(printed.out)
        return load_experiments([tmp_path / "new.yaml"], Options(check=check))[0].trials, printed.err

    return run


def test_each_setting_is_carried_over_or_listed(convert):
    trials, notes = convert(PPO)
    assert [trial.name for trial in trials] == [f"default/num_epochs={n}/seed={s}" for n in (3, 6) for s in (0, 1)]
    settings, ppo = trials[0].settings, trials[0].settings.algorithm
    assert (ppo.lambda_, ppo.lr, ppo.hiddens) == (0.9, [(0, 3e-4), (50_000, 0)], [32]) and ppo.normalize_observations
    assert (ppo.train_batch_size, ppo.clip_param, ppo.activation) == (4000, 0.3, "tanh")
    assert settings.env.kwargs == {"sutton_barto_reward": True}
    assert settings.stop.describe() == "100,000 steps or episode/task_return >= 150"
    listed = {line.split(":")[0].strip() for line in notes.splitlines()[1:-1]}
    in_config = ("lr", "framework", "kl_coeff", "model.fcnet_activation", "model.vf_share_layers")
    assert listed == {"checkpoint_freq", "stop.training_iteration", *(f"config.{name}" for name in in_config)}


def test_several_experiments_become_variants(convert):
    (pong, swing), notes = convert(SEVERAL, check=False)
    dqn, sac = pong.settings.algorithm, swing.settings.algorithm
    assert (pong.variant, pong.settings.env.id, pong.settings.env.frame_stack) == ("pong", "ALE/Pong-v5", 4)
    assert (dqn.hiddens, dqn.replay_capacity, dqn.updates_per_env_step) == ([128], 20_000, 1 / 8)
    assert dqn.epsilon == [(0, 1.0), (200_000, 0.01)] and pong.settings.stop.describe() == "60 s"
    assert (swing.seed, swing.settings.env.id, sac.lr, sac.updates_per_env_step) == (42, "Pendulum-v1", 1e-3, 0.25)
    assert "entropy_learning_rate" in notes and "actor_learning_rate" not in notes
    assert "other: run: IMPALA has no counterpart" in notes and "swing: stop: has no limit" in notes


def test_the_defaults_are_rllibs():
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.algorithms.sac import SACConfig

    for name, config in {"ppo": PPOConfig(), "dqn": DQNConfig(), "sac": SACConfig()}.items():
        theirs = vars(config) | {"hiddens": config.model["fcnet_hiddens"], "grad_clip": config.grad_clip or 0}
        theirs |= {"activation": config.model["fcnet_activation"], "normalize_observations": False}
        theirs["replay_capacity"] = theirs.get("replay_buffer_config", {}).get("capacity")
        # RLlib's `epsilon` is that of its new API, which old files did not use.
        ours = {key: value for key, value in rllib_names.DEFAULTS[name].items() if key != "epsilon"}
        assert ours == {key: theirs[key] for key in ours}


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("tune", PPO, "rl-service convert"),
        ("convert", "env: {id: CartPole-v1}", "not in RLlib's old form"),
        ("convert", PPO.replace("PPO", "ES"), "ES has no counterpart"),
        ("convert", PPO.replace("100000", "soon"), "stop.timesteps_total"),
        ("convert", "a: {run: PPO}", "env: should be"),
    ],
)
def test_a_file_of_the_wrong_kind_is_refused_with_the_cause(tmp_path, run_here, command, text, message):
    (tmp_path / "old.yaml").write_text(text)
    assert message in run_here(command, "old.yaml", expect=2)
