"""Gets one fragment from all of a trial's runners, wherever they are."""

import functools
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import ray
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS

from rl_service.core.columns import join_columns
from rl_service.errors import TransientError
from rl_service.rllib.episodes import probe_connectors
from rl_service.rllib.runner import Report
from rl_service.rollout.collector import Rollout

if TYPE_CHECKING:
    from rl_service.rllib.algorithm import ArrayAlgorithm

_RUNNER_RESTART_TIMEOUT_S = 120
_AHEAD = "sampling ahead"


def _by_runner(answers: Iterable[tuple[int, Report | Exception]]) -> dict[int, Report]:
    reports = {}
    for index, answer in answers:
        if isinstance(answer, Exception):
            raise answer
        reports[index] = answer
    return reports


class Sampler:
    def __init__(self, algorithm: ArrayAlgorithm) -> None:
        self.algorithm, self.local = algorithm, algorithm.env_runner

    def sample(self, length: int, env_steps: int) -> Rollout:
        if self.algorithm.config.num_env_runners:
            return self._join(self._ask_remote(self._request(length, env_steps), {}))
        return self._join([self.local.sample(env_steps=env_steps, length=length)])

    def sample_during[T](self, work: Callable[[], T], length: int, env_steps: int) -> tuple[Rollout, T]:
        """The runners get the weights as they are before `work`, so the result does not depend on which ends first."""
        group, request = self.algorithm.env_runner_group, self._request(length, env_steps)
        group.foreach_env_runner_async("sample_or_fault", _AHEAD, kwargs=request)
        try:
            result = work()
        finally:
            # Even after a fault, or they would pass for the answers to the next request.
            answers = group.fetch_ready_async_reqs(tags=_AHEAD, timeout_seconds=None)
        return self._join(self._ask_remote(request, _by_runner(answer for _, answer in answers))), result

    def _request(self, length: int, env_steps: int) -> dict[str, Any]:
        # Weights go with the request, since RLlib drops a separate sync that finds another in flight.
        return {"env_steps": env_steps, "length": length, "state": ray.put(self.local.get_state())}

    def _join(self, reports: list[Report]) -> Rollout:
        if logged := [report.metrics for report in reports if report.metrics]:
            self.algorithm.metrics.aggregate(logged, key=ENV_RUNNER_RESULTS)
        rollouts: list[Rollout] = [report.rollout for report in reports]
        if not self.algorithm.config.num_env_runners:
            return rollouts[0]
        self._merge_connector_states([report.connector_state for report in reports])
        fragment = join_columns(lambda arrays: np.concatenate(arrays, 1), [rollout.fragment for rollout in rollouts])
        return Rollout(fragment, [episode for rollout in rollouts for episode in rollout.episodes])

    def _ask_remote(self, request: dict[str, Any], reports: dict[int, Report]) -> list[Report]:
        """Asks each runner that has no report yet, and again after a restart."""
        algorithm, group = self.algorithm, self.algorithm.env_runner_group
        deadline = None
        while missing := [i for i in range(1, algorithm.config.num_env_runners + 1) if i not in reports]:
            if deadline and time.monotonic() > deadline:
                raise TransientError(f"env runners {missing} did not come back")
            if restored := algorithm.restore_env_runners(group):
                algorithm.announce_restarts(restored)
            answers = group.foreach_env_runner(
                "sample_or_fault", kwargs=request, local_env_runner=False, remote_worker_ids=missing
            )
            reports = reports | _by_runner(answers)
            deadline = deadline or time.monotonic() + _RUNNER_RESTART_TIMEOUT_S
        return [reports[index] for index in sorted(reports)]

    @functools.cached_property
    def _connectors(self) -> Any:
        pipeline = probe_connectors(self.algorithm.config)
        pipeline.set_state(self.local.connector_state)
        return pipeline

    def _merge_connector_states(self, states: list[dict[str, Any]]) -> None:
        """Piece by piece, since the pipeline's own method pairs states with the wrong pieces."""
        if states[0]:
            pieces = {type(piece).__name__: piece for piece in self._connectors.connectors}
            merged = {name: pieces[name].merge_states([state[name] for state in states]) for name in states[0]}
            self.local.connector_state = {name: state for name, state in merged.items() if state}
