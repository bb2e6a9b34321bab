"""Well-known envs that end at a goal, and do not say so in their `info`."""

from rl_service.core.death import Goal

_GOALS: dict[str, Goal] = {
    "minigrid-": "pays",
    "babyai-": "pays",
    "frozenlake": "pays",
    "mountaincar": "ends",
    "acrobot-": "ends",
    "taxi-": "ends",
    "cliffwalking": "ends",
}


def goal_of(env_id: str) -> Goal | None:
    module, _, name = env_id.lower().rpartition(":")
    if module.endswith(".py"):
        return None
    return next((goal for prefix, goal in _GOALS.items() if name.startswith(prefix)), None)
