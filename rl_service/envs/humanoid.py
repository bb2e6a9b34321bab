"""MuJoCo's 3D humanoid in the unstable worlds of the SMiRL paper."""

from importlib import resources
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from rl_service.envs.build import log_mujoco_warnings

_TIMESTEP, _PHYSICS_STEPS = 0.005, 5
_MAX_SPEED, _SPEED_SCALE = 20.0, 0.1
_RESET_NOISE = 0.01
_DROP = 3.0
_MAY_TOUCH = ("foot", "shin")
# The torso's sideways motion, roll and yaw.
_OUT_OF_PLANE = [1, 3, 5]
_STEP_SECONDS = _TIMESTEP * _PHYSICS_STEPS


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
        self._is_ground = ~on_body & [name != "thrown" for name in names]
        self._must_not_touch = on_body & [not any(part in name for part in _MAY_TOUCH) for name in names]

        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (24 + 23,), np.float32)
        low, high = self.model.actuator_ctrlrange.astype(np.float32).T
        self.action_space = gym.spaces.Box(low, high)

    def build_world(self, spec: mujoco.MjSpec) -> None:
        raise NotImplementedError

    def start(self) -> None:
        """Sets the world in motion at the start of an episode."""

    def disturb(self) -> None:
        """Lets the world act before each step."""

    def judge(self) -> tuple[float, bool]:
        """Returns the task's reward for the step just taken, and whether the humanoid has fallen."""
        fell = bool(self._pose[2] < 0)
        return 0.0 if fell else 1.0, fell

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
        self.disturb()
        mujoco.mj_step(self.model, self.data, _PHYSICS_STEPS)
        self.touched_ground = self.touched_ground or self._touches_ground()
        reward, fell = self.judge()
        metrics = {"fell": fell, "touched_ground": self.touched_ground}
        return self._observe(), reward, False, False, {"episode_metrics": metrics}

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


class Treadmill(Humanoid):
    """Starts `distance` metres from the end of a 5 m belt that runs backwards at `speed` metres a second."""

    def __init__(self, speed: float = 0.5, distance: float = 1.0, render_mode: str | None = None) -> None:
        self.speed, self.distance = speed, distance
        super().__init__(render_mode)

    def build_world(self, spec: mujoco.MjSpec) -> None:
        belt = spec.worldbody.add_body()
        belt.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[1, 0, 0], limited=False, damping=0, armature=1e6)
        add_platform(belt, back=-self.distance, front=5 - self.distance, half_width=2)
        # The belt must not rub against the floor.
        spec.geom("floor").contype = belt.geoms[0].contype = 0

    def start(self) -> None:
        self.data.qvel[0] -= self.speed

    def disturb(self) -> None:
        # The belt is a heavy slab that slides for one step and is then put back.
        self.data.qpos[-1], self.data.qvel[-1] = 0, -self.speed


class Pedestal(Humanoid):
    """Stands on a square pillar, where it is pushed with up to `push` newtons and hit by boxes.

    The pillar is `width` metres across. The humanoid starts `distance` metres from its back edge, swaying towards it
    at `speed` metres a second, since a limp body would otherwise stay on any pillar that is wide enough to land on.
    """

    _PUSH_SECONDS, _PAUSE_SECONDS = (0.2, 0.5), (0.5, 1.0)
    _THROW_CHANCE, _THROW_DISTANCE, _FLIGHT_SECONDS = 0.025, 2.0, 0.4

    def __init__(
        self,
        width: float = 1.8,
        distance: float = 0.5,
        speed: float = 0.5,
        push: float = 100.0,
        boxes: bool = True,
        render_mode: str | None = None,
    ) -> None:
        self.width, self.distance, self.speed, self.push, self.boxes = width, distance, speed, push, boxes
        super().__init__(render_mode)
        self._force = self.data.body("torso").xfrc_applied[:2]
        self._box = self.data.joint("box")

    def build_world(self, spec: mujoco.MjSpec) -> None:
        add_platform(spec.worldbody, back=-self.distance, front=self.width - self.distance, half_width=self.width / 2)
        # Until it is thrown, the box falls far out of sight, where it costs no contacts.
        box = spec.worldbody.add_body(pos=[100, 100, 1000])
        box.add_freejoint(name="box")
        box.add_geom(
            name="thrown", type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.1] * 3, mass=2, condim=3, rgba=[0.8, 0.2, 0.2, 1]
        )

    def start(self) -> None:
        self.data.qvel[0] -= self.speed
        self._push_ends = self._box_lands = 0.0
        self._push_starts = self.np_random.uniform(0, self._PAUSE_SECONDS[0])

    def disturb(self) -> None:
        now, random = self.data.time, self.np_random
        if now >= self._push_starts:
            self._force[:] = self._any_direction()[:2] * random.uniform(self.push / 2, self.push)
            self._push_ends = now + random.uniform(*self._PUSH_SECONDS)
            self._push_starts = now + random.uniform(*self._PAUSE_SECONDS)
        elif now >= self._push_ends:
            self._force[:] = 0
        if self.boxes and now >= self._box_lands and random.random() < self._THROW_CHANCE:
            offset, flight = self._any_direction() * self._THROW_DISTANCE, self._FLIGHT_SECONDS
            # Aimed at the torso, but never from under the floor.
            self._box.qpos[:3] = np.maximum(self._pose[:3], [-np.inf, -np.inf, 0]) + offset
            self._box.qvel[:] = [*(-offset / flight - self.model.opt.gravity * flight / 2), 0, 0, 0]
            self._box_lands = now + 1.5 * flight

    def _any_direction(self) -> np.ndarray:
        angle = self.np_random.uniform(0, 2 * np.pi)
        return np.array([np.cos(angle), np.sin(angle), 0])


class Walk(Humanoid):
    """Is paid for moving forwards at `speed` metres a second, until more than its feet and shins touch the ground.

    The observation leaves out x and y, or else a density would find all progress surprising.
    A `planar` one, like the paper's biped, can fall only forwards or backwards.
    """

    def __init__(
        self, speed: float = 1.0, end_on_fall: bool = True, planar: bool = False, render_mode: str | None = None
    ) -> None:
        self.speed, self.end_on_fall = speed, end_on_fall
        super().__init__(render_mode)
        if planar:
            self.model.dof_armature[_OUT_OF_PLANE] = self.model.dof_damping[_OUT_OF_PLANE] = 1e6
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._observe().shape, np.float32)

    def build_world(self, spec: mujoco.MjSpec) -> None:
        spec.geom("floor").pos = [0, 0, 0]

    def disturb(self) -> None:
        self._x_before = self._pose[0]

    def judge(self) -> tuple[float, bool]:
        if self.touched_ground:
            return 0.0, True
        speed = (self._pose[0] - self._x_before) / _STEP_SECONDS
        return float(np.exp(-1.5 * (speed - self.speed) ** 2)), False

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, self.end_on_fall and self.touched_ground, truncated, info

    def _observe(self) -> np.ndarray:
        return super()._observe()[2:]
