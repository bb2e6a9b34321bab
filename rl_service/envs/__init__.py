"""Gymnasium environments, registered as `rl_service/Name-v0` on import. Needs neither Ray nor torch."""

import gymnasium as gym


def _register(name: str, single: str, batched: str | None = None, **options: object) -> None:
    gym.register(
        f"rl_service/{name}",
        entry_point=f"rl_service.envs.{single}",
        vector_entry_point=batched and f"rl_service.envs.{batched}",
        **options,  # type: ignore[arg-type]
    )


_register("Tetris-v0", "tetris:Tetris", "tetris:BatchedTetris", max_episode_steps=100)
_register("HumanoidCliff-v0", "humanoid:Cliff", max_episode_steps=128)
