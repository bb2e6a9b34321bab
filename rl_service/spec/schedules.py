"""Refuses schedules that are over before they are first read, as those written in shares or iterations are."""

from rl_service.errors import SettingError
from rl_service.spec.model import TrialSettings


def check_schedules(settings: TrialSettings) -> None:
    algorithm, num_envs = settings.algorithm, settings.resources.num_envs
    one_round = algorithm.fragment_length(num_envs) * num_envs
    first_update = getattr(algorithm, "num_steps_sampled_before_learning_starts", one_round)
    named: dict[tuple[str, ...], object] = {("algorithm", name): value for name, value in algorithm}
    named |= {("rewards", name, "weight"): each.weight for name, each in settings.reward_settings().items()}
    for path, value in named.items():
        if not (isinstance(value, list) and len(value) > 1 and all(isinstance(point, tuple) for point in value)):
            continue
        end, first_use = value[-1][0], max(num_envs, 0 if path[-1] == "epsilon" else first_update)
        if end <= 1 or end < first_use or (end == first_use and not value[-1][1]):
            raise SettingError(
                path,
                f"this schedule ends at env step {end:,}, and would first count at step {first_use:,}. Its points are "
                "[env steps, value], not shares of the budget or iterations, as in [[0, 1e-3], [1e5, 0]].",
            )
