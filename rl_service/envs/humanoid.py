"""MuJoCo's 3D humanoid in the unstable worlds of the SMiRL paper. Episodes never end early."""

from importlib import resources
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from rl_service.envs.make import log_mujoco_warnings

_TIMESTEP, _PHYSICS_STEPS = 0.005, 5
_MAX_SPEED, _SPEED_SCALE = 20.0, 0.1
_RESET_NOISE = 0.01
_DROP = 3.0
_MAY_TOUCH = ("foot", "shin")


class Humanoid(gym.Env):
    """Stands on a platform whose top is at height 0. The observation is its pose, then its scaled speeds."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 40}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        log_mujoco_warnings()
        spec = mujoco.MjSpec.from_file(str(resources.files("gymnasium") / "envs/mujoco/assets/humanoid.xml"))
        spec.option.timestep = _TIMESTEP
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        spec.option.solver = mujoco.mjtSolver.mjSOL_NEWTON
        spec.geom("floor").pos = [0, 0, -_DROP]
        if render_mode is None:
            # Textures take most of the time and memory of compiling the model.
            for texture in spec.textures:
                texture.width = texture.height = 4
        self.build_world(spec)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.render_mode = render_mode
        self._renderer: mujoco.Renderer | None = None

        self._pose, self._speeds = self.data.qpos[:24], self.data.qvel[:23]
        on_body = self.model.body_rootid[self.model.geom_bodyid] == self.model.body("torso").id
        names = [self.model.geom(i).name for i in range(self.model.ngeom)]
        self._is_ground = ~on_body
        self._must_not_touch = on_body & [not any(part in name for part in _MAY_TOUCH) for name in names]

        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (24 + 23,), np.float32)
        low, high = self.model.actuator_ctrlrange.astype(np.float32).T
        self.action_space = gym.spaces.Box(low, high)

    def build_world(self, spec: mujoco.MjSpec) -> None:
        raise NotImplementedError

    def start(self) -> None:
        """Sets the world in motion at the start of an episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self._pose += self.np_random.uniform(-_RESET_NOISE, _RESET_NOISE, self._pose.shape)
        self._speeds += self.np_random.uniform(-_RESET_NOISE, _RESET_NOISE, self._speeds.shape)
        self.start()
        mujoco.mj_forward(self.model, self.data)
        self.touched_ground = False
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, _PHYSICS_STEPS)
        self.touched_ground = self.touched_ground or self._touches_ground()
        fell = bool(self._pose[2] < 0)
        metrics = {"fell": fell, "touched_ground": self.touched_ground}
        return self._observe(), 0.0 if fell else 1.0, False, False, {"episode_metrics": metrics}

    def _touches_ground(self) -> bool:
        pairs = self.data.contact.geom
        return bool((self._is_ground[pairs] & self._must_not_touch[pairs[:, ::-1]]).any())

    def _observe(self) -> np.ndarray:
        speeds = np.minimum(np.maximum(self._speeds, -_MAX_SPEED), _MAX_SPEED) * _SPEED_SCALE
        return np.concatenate([self._pose, speeds], dtype=np.float32)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        self._renderer = self._renderer or mujoco.Renderer(self.model, 240, 320)
        camera = mujoco.MjvCamera()
        camera.lookat[:] = self._pose[:3]
        camera.distance, camera.azimuth, camera.elevation = 4.0, 100.0, -15.0
        self._renderer.update_scene(self.data, camera)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None


def add_platform(body: mujoco.MjsBody, back: float, front: float, half_width: float) -> None:
    body.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX,
        pos=[(front + back) / 2, 0, -_DROP / 2],
        size=[(front - back) / 2, half_width, _DROP / 2],
        condim=3,
        friction=[1, 0.1, 0.1],
        rgba=[0.45, 0.55, 0.65, 1],
    )


class Cliff(Humanoid):
    """Starts `distance` metres from the edge, moving towards it at `speed` metres a second."""

    def __init__(self, speed: float = 1.5, distance: float = 1.0, render_mode: str | None = None) -> None:
        self.speed, self.distance = speed, distance
        super().__init__(render_mode)

    def build_world(self, spec: mujoco.MjSpec) -> None:
        add_platform(spec.worldbody, back=-5, front=self.distance, half_width=5)

    def start(self) -> None:
        self.data.qvel[0] += self.speed
