"""Writes videos: on request, and at the end of each trial."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np

from rl_service import plugins
from rl_service.policy.frames import drawing_env, episode_frames, is_drawable, picture_of
from rl_service.seeding import derive_seed
from rl_service.spec.trial import Trial
from rl_service.store.folder import TrialFolder

HOW_TO_RENDER = (
    "MuJoCo draws without a display through EGL: run `apt-get install libegl1 libgl1-mesa-dri`, "
    "and leave MUJOCO_GL unset."
)
_TRIAL_VIDEO_LENGTH_S = 15.0
_TRIAL_VIDEO_WORK_S = 4.0

logger = logging.getLogger(__name__)


def write_video(file: Path, frames: Sequence[np.ndarray], fps: float) -> None:
    """H.264 for `.mp4`, which browsers play, or a looping `.gif`."""
    if file.suffix.lower() == ".gif":
        imageio.mimwrite(file, list(frames), duration=1000 / fps, loop=0)
        return
    # H.264 needs even sides.
    options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-preset", "veryfast", "-crf", "23", "-threads", "1"]
    imageio.mimwrite(file, list(frames), fps=fps, quality=None, macro_block_size=1, output_params=options)


def wants_video(trial: Trial) -> bool:
    return trial.settings.evaluation.video and trial.settings.algorithm.has_policy


def record_trial_video(trial: Trial, folder: TrialFolder, module: Any, env_steps: int) -> None:
    """Never raises. If there should be a video and is none, `no_video.txt` says why."""
    if not wants_video(trial):
        return
    video, note = folder.artifacts / "video.mp4", folder.artifacts / "no_video.txt"
    # A graphics driver can take the whole process down. Tune then retries the trial, which finds this note.
    crashed = f"The process ended while it drew the video at step {env_steps}.\n".encode()
    try:
        if (note.exists() and note.read_bytes() == crashed) or not is_drawable(trial.settings.evaluation_env):
            return
        video.delete()
        note.write_bytes(crashed)
        video.write_bytes(short_video(trial, module, env_steps, derive_seed(trial.seed, "video")))
        note.delete()
    except Exception as error:
        logger.warning("no video was recorded: %s", _explain(error))
        with suppress(OSError):
            note.write_bytes(f"{_explain(error)}\n".encode())


def short_video(trial: Trial, module: Any, env_steps: int, seed: int) -> bytes:
    explore = trial.settings.evaluation.explore
    clip = episode_frames(
        module, trial.settings.evaluation_env, seed, explore, env_steps, _TRIAL_VIDEO_LENGTH_S, _TRIAL_VIDEO_WORK_S
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_video(Path(scratch, "video.mp4"), *clip)
        return Path(scratch, "video.mp4").read_bytes()


def rendering_faults(trials: Iterable[Trial]) -> list[str]:
    """Draws one frame of each env, and says why those that should draw cannot on this machine."""
    faults = []
    for env_id, trial in {trial.settings.evaluation_env.id: trial for trial in trials}.items():
        plugins.activate(trial.files)
        try:
            if is_drawable(trial.settings.evaluation_env):
                with drawing_env(trial.settings.evaluation_env, 0) as env:
                    env.reset(seed=0)
                    picture_of(env)
        except Exception as error:
            faults.append(f"This machine cannot render {env_id}: {_explain(error)}")
    return faults


def _explain(error: Exception) -> str:
    cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}".rstrip(".") + "."
    about_opengl = any(word in cause for word in ("GL", "mujoco", "Renderer"))
    return f"{cause} {HOW_TO_RENDER}" if about_opengl else cause
