"""The ViZDoom tasks of the ICM and SMiRL papers, on the maps that ship with ViZDoom."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import vizdoom
from vizdoom import Button, GameVariable

from rl_service.envs.doom_engine import Engine
from rl_service.envs.frames import Size, frame_shape, shrink

DEATH_REWARD = -1.0
# The x, the y, and the range of headings in degrees. The map picks a dense spawn itself.
SPAWNS = {"dense": None, "sparse": (240, -176, (0.0, 3.6)), "very_sparse": (544, -672, (176.4, 183.6))}
_NOISE_SIDE, _ROWS_ABOVE_NOISE = 168, 100
# In map units: the width of a corridor.
_CELL_SIDE = 64


class Doom(gym.Env):
    """Each action holds at most one button for `tics` tics. The observation is one grey frame."""

    scenario: ClassVar[str]
    tics: ClassVar[int]
    buttons: ClassVar[tuple[Button | None, ...]]
    """One for each action."""

    def __init__(self, skill: int, size: Size, render_mode: str | None) -> None:
        if skill not in range(1, 6):
            raise ValueError(f"skill must be from 1 to 5, not {skill!r}")
        self.render_mode = render_mode
        self._shape = frame_shape(size)
        self.observation_space = gym.spaces.Box(0, 255, self._shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self.buttons))
        available = [button for button in self.buttons if button is not None]
        self._presses = [[float(button == held) for button in available] for held in self.buttons]

        self.game = game = vizdoom.DoomGame()
        game.load_config(f"{vizdoom.scenarios_path}/{self.scenario}.cfg")
        game.set_window_visible(False)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24 if render_mode else vizdoom.ScreenFormat.GRAY8)
        game.set_render_screen_flashes(True)
        game.set_available_buttons(available)
        game.set_available_game_variables([])
        game.set_doom_skill(skill)
        # Gymnasium keeps the time limit, since the engine draws no frame once its own has run out.
        game.set_episode_timeout(0)
        self._engine = Engine(game)
        self._screen = np.zeros((120, 160, 3), np.uint8)

    def begin(self) -> None:
        """Starts an episode."""
        raise NotImplementedError

    def judge(self, game_over: bool) -> tuple[float, bool, dict[str, Any]]:
        """Returns the reward, terminated and the info of the step just taken."""
        raise NotImplementedError

    def new_game(self) -> None:
        self.game.set_seed(int(self.np_random.integers(2**31)))
        self.game.new_episode()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        with self._engine.running():
            self.begin()
            return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        with self._engine.running():
            self.game.make_action(self._presses[action], self.tics)
            reward, terminated, info = self.judge(self.game.is_episode_finished())
            return self._observe(), reward, terminated, False, info

    def _observe(self) -> np.ndarray:
        # A finished game has no frame, so its last one is shown again.
        if state := self.game.get_state():
            self._screen = state.screen_buffer
        return shrink(self.distort(_to_grey(self._screen) if self.render_mode else self._screen), self._shape)

    def distort(self, frame: np.ndarray) -> np.ndarray:
        return frame

    def render(self) -> Any:
        return self._screen.repeat(2, 0).repeat(2, 1) if self.render_mode else None

    def close(self) -> None:
        self._engine.close()


def _to_grey(screen: np.ndarray) -> np.ndarray:
    """The engine's own formula, so that a policy sees the same frames while it is being filmed."""
    return (0.21 * screen[..., 0] + 0.72 * screen[..., 1] + 0.07 * screen[..., 2]).astype(np.uint8)


class MyWayHome(Doom):
    """Nine rooms and a vest. Reaching the vest pays 1 and ends the episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 9}  # noqa: RUF012
    scenario, tics = "my_way_home", 4
    buttons = (None, Button.MOVE_FORWARD, Button.TURN_LEFT, Button.TURN_RIGHT)
    noop_action = 0

    def __init__(
        self, spawn: str = "dense", noise: bool = False, size: Size = 42, render_mode: str | None = None
    ) -> None:
        if spawn not in SPAWNS:
            raise ValueError(f"spawn must be one of {', '.join(SPAWNS)}, not {spawn!r}")
        if not isinstance(noise, bool):
            raise ValueError(f"noise must be true or false, not {noise!r}")
        # The map has no monsters. Its stock skill, 5, would forbid the `warp` command.
        super().__init__(3, size, render_mode)
        self._spawn, self._noise = SPAWNS[spawn], noise
        self.game.add_game_args("+sv_cheats 1")
        self.game.add_available_button(Button.TURN_LEFT_RIGHT_DELTA)

    def pose(self) -> tuple[float, ...]:
        """The player's x and y on the map, and heading in degrees."""
        variables = (GameVariable.POSITION_X, GameVariable.POSITION_Y, GameVariable.ANGLE)
        return tuple(map(self.game.get_game_variable, variables))

    def begin(self) -> None:
        self.new_game()
        self._cells: set[tuple[float, float]] = set()
        if self._spawn is None:
            return
        x, y, headings = self._spawn
        heading = self.np_random.uniform(*headings)
        self.game.send_game_command(f"warp {x} {y}")
        self.game.make_action([*self._presses[self.noop_action], _turn(self.pose()[2], heading)])
        # The engine ignores a command that it refuses, which would pass a dense spawn off as a sparse one.
        found = self.pose()
        if max(abs(found[0] - x), abs(found[1] - y), abs(_turn(found[2], heading))) > 1:
            raise RuntimeError(f"the player should start at {(x, y, heading)}, and is at {found}")

    def judge(self, game_over: bool) -> tuple[float, bool, dict[str, Any]]:
        x, y, _ = self.pose()
        self._cells.add((x // _CELL_SIDE, y // _CELL_SIDE))
        metrics = {"success": game_over, "cells_visited": len(self._cells)}
        return float(game_over), game_over, {"episode_metrics": metrics}

    def distort(self, frame: np.ndarray) -> np.ndarray:
        if not self._noise:
            return frame
        words = self.np_random.bit_generator.random_raw(_NOISE_SIDE**2 // 8)
        canvas = words.view(np.uint8).reshape(_NOISE_SIDE, _NOISE_SIDE)
        canvas[:_ROWS_ABOVE_NOISE, : frame.shape[1]] = frame[:_ROWS_ABOVE_NOISE]
        return canvas


def _turn(heading: float, target: float) -> float:
    """The shortest turn, in degrees to the right."""
    return (heading - target + 180) % 360 - 180


class Survival(Doom):
    """At a death the game restarts and the episode goes on."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 18}  # noqa: RUF012
    tics = 2

    def begin(self) -> None:
        self._earlier_damage, self._deaths, self._survival_time = 0.0, 0, 0
        self.new_game()

    def judge(self, game_over: bool) -> tuple[float, bool, dict[str, Any]]:
        damage = self._earlier_damage + self.game.get_game_variable(GameVariable.DAMAGE_TAKEN)
        if game_over:
            self._earlier_damage = damage
            self._deaths += 1
            self.new_game()
        self._survival_time += not self._deaths
        metrics = {"damage": damage, "deaths": self._deaths, "survival_time": self._survival_time}
        # The maps pay for each tic alive, which comes to the same total however often a restarting player dies.
        return DEATH_REWARD if game_over else 0.0, False, {"died": game_over, "episode_metrics": metrics}


class TakeCover(Survival):
    scenario = "take_cover"
    buttons = (Button.MOVE_LEFT, Button.MOVE_RIGHT)

    def __init__(self, skill: int = 2, size: Size = (48, 64), render_mode: str | None = None) -> None:
        super().__init__(skill, size, render_mode)


class DefendTheLine(Survival):
    scenario = "defend_the_line"
    buttons = (Button.MOVE_LEFT, Button.MOVE_RIGHT, Button.ATTACK)

    def __init__(self, skill: int = 5, size: Size = (48, 64), render_mode: str | None = None) -> None:
        super().__init__(skill, size, render_mode)
