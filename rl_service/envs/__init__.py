"""Gymnasium environments, registered as `rl_service/Name-v0` on import. Needs neither Ray nor torch."""

import gymnasium as gym

from rl_service.envs.headless import prefer_egl

prefer_egl()

# Raise an env's entry when a change alters its results, so that older trials are not taken for new ones.
_BEHAVIOUR_VERSIONS: dict[str, int] = {}


def behaviour_version(env_id: str) -> int:
    return _BEHAVIOUR_VERSIONS.get(env_id.lower(), 1)


def _register(name: str, single: str, batched: str | None = None, **options: object) -> None:
    gym.register(
        f"rl_service/{name}",
        entry_point=f"rl_service.envs.{single}",
        vector_entry_point=batched and f"rl_service.envs.{batched}",
        **options,  # type: ignore[arg-type]
    )


_register("Tetris-v0", "tetris:Tetris", "tetris:BatchedTetris", max_episode_steps=100)
_register("HumanoidCliff-v0", "humanoid:Cliff", max_episode_steps=128)
_register("HumanoidTreadmill-v0", "humanoid:Treadmill", max_episode_steps=128)
_register("HumanoidPedestal-v0", "humanoid:Pedestal", max_episode_steps=128)
_register("HumanoidWalk-v0", "humanoid:Walk", max_episode_steps=128)
_register("HauntedHouse-v0", "haunted_house:HauntedHouse", "haunted_house:BatchedHauntedHouse", max_episode_steps=200)
_register("MyWayHome-v0", "doom:MyWayHome", max_episode_steps=525)
_register("TakeCover-v0", "doom:TakeCover", max_episode_steps=500)
_register("DefendTheLine-v0", "doom:DefendTheLine", max_episode_steps=500)
_register("Atari-v0", "atari:EndlessAtari", "atari:BatchedEndlessAtari", max_episode_steps=500)
_register("Navigation-v0", "navigation:Navigation", "navigation:BatchedNavigation", max_episode_steps=100)
_register("Hallway-v0", "navigation:Hallway", "navigation:BatchedHallway", max_episode_steps=100)
_register("PointMaze-v0", "point_maze:PointMaze", "point_maze:BatchedPointMaze", max_episode_steps=200)
_register("Baird-v0", "baird:Baird", "baird:BatchedBaird")
_register("SlipperyMaze-v0", "gridworlds:SlipperyMaze", "gridworlds:BatchedSlipperyMaze")
_register("CheckeredGrid-v0", "gridworlds:CheckeredGrid", "gridworlds:BatchedCheckeredGrid")
