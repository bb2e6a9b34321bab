"""Every use of a private part of RLlib's Algorithm and AlgorithmConfig. tests/test_rllib.py exercises each."""

from typing import Any

RENAMED = {
    "_env_to_module_connector": "env_to_module_connector",
    "_module_to_env_connector": "module_to_env_connector",
    "_learner_connector": "learner_connector",
    "_learner_class": "learner_class",
    "_model_config": "model_config",
    "_rl_module_spec": "rl_module_spec",
}
"""Attributes of a config, with the names by which users set them."""


class AlgorithmHooks:
    """For an Algorithm that syncs its own runners, and evaluates in its own process."""

    _iteration: int

    def finish_setup(self) -> None:
        """Runs at the end of RLlib's set-up, but before the user's `on_algorithm_init`."""

    def _set_up_metrics(self) -> None:
        super()._set_up_metrics()  # type: ignore[misc]
        self.finish_setup()

    def set_up_without_runners(self) -> None:
        self._set_up_metrics()

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        return False

    def set_iteration(self, iteration: int) -> None:
        self._iteration = iteration

    def announce_restarts(self: Any, indices: list[int]) -> None:
        self._make_on_env_runners_recreated_callbacks(
            config=self.config, env_runner_group=self.env_runner_group, restored_env_runner_indices=indices
        )


def leave_syncing_to_us(config: Any) -> None:
    config._dont_auto_sync_env_runner_states = True


def has_connector(config: Any) -> bool:
    return config._env_to_module_connector is not None
