"""What a trial needs from the machines that run it."""

from dataclasses import dataclass
from itertools import pairwise

from rl_service.algorithms.online.settings import OnlineSettings
from rl_service.algorithms.settings import NetworkSettings, ReplaySettings
from rl_service.networks.cells import CELLS
from rl_service.spec.checks import check_trial
from rl_service.spec.trial import Trial

# Python with Ray and torch imported.
_BYTES_PER_PROCESS = 500 * 2**20
# Weights, a target or critic, the gradient and Adam's two moments, in float32.
_BYTES_PER_WEIGHT = 4 * 8


@dataclass(frozen=True)
class Needs:
    bundles: list[dict[str, float]]
    memory: dict[str, int]
    """Estimated bytes, by the settings that govern them."""

    def total(self, resource: str) -> float:
        return sum(bundle.get(resource, 0) for bundle in self.bundles)

    @property
    def bytes(self) -> int:
        return sum(self.memory.values())


def needs_of(trial: Trial) -> Needs:
    settings, algorithm, resources = trial.settings, trial.settings.algorithm, trial.settings.resources
    probe, rewards = check_trial(settings, trial.files)
    parts = rewards.policy_parts.values()
    frame_bytes = sum(part.frame_bytes for part in parts)
    # A fragment holds each observation twice, and is copied once as it is put together.
    row_bytes = 4 * sum(part.blank(1).nbytes for part in parts)
    if isinstance(algorithm, NetworkSettings) and algorithm.recurrent:
        state_bytes = 4 * CELLS[algorithm.recurrent].num_states * algorithm.recurrent_size
        frame_bytes, row_bytes = frame_bytes + state_bytes, row_bytes + 4 * state_bytes
    length = algorithm.fragment_length(resources.num_envs)
    bundles = resources.bundles()
    memory = {
        "resources.num_env_runners and num_learners": len(bundles) * _BYTES_PER_PROCESS,
        "resources.num_envs_per_env_runner": resources.num_envs * (probe.bytes_per_env + row_bytes),
        "algorithm.train_batch_size": max(length * resources.num_envs, getattr(algorithm, "train_batch_size", 0))
        * row_bytes,
    }
    if isinstance(algorithm, NetworkSettings):
        width = sum(part.width * part.frames for part in parts if part.axis is None)
        weights = sum(a * b for a, b in pairwise([width, *algorithm.hiddens]))
        memory["algorithm.hiddens"] = weights * _BYTES_PER_WEIGHT * resources.num_shards
    if isinstance(algorithm, ReplaySettings):
        step_bytes = frame_bytes + 4 * next(iter(rewards.by_name.values())).actions.width + 32
        memory["algorithm.replay_capacity"] = algorithm.replay_capacity * step_bytes
    if isinstance(algorithm, OnlineSettings):
        per_head = probe.num_features * next(iter(rewards.by_name.values())).actions.width
        memory["algorithm.num_runs or horizon"] = 2 * 8 * algorithm.num_runs * algorithm.num_heads * per_head
    return Needs(bundles, memory)
