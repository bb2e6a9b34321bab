"""The Tune Trainable. Its actor is reused from trial to trial, which saves importing Ray and torch again."""

import gc
import traceback
from contextlib import suppress
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayActorError, RayError, RayTaskError

from rl_service.errors import TransientError
from rl_service.spec.trial import Trial
from rl_service.store.folder import TrialFolder
from rl_service.store.location import redact

# How often a trial reports to the driver, and so how soon it can be stopped.
_SLICE_S = 1.0


class Ticket:
    """What Tune passes to a trial: a reference, since Tune copies and writes down its configs many times."""

    def __init__(self, index: int, trial: Trial, folder: TrialFolder) -> None:
        self.index, self.bundles = index, trial.settings.resources.bundles()
        self.reference = ray.put((trial, folder))

    def __deepcopy__(self, memo: Any) -> "Ticket":
        return self


class TrialTrainable(tune.Trainable):
    """Restores itself from its folder, so it gives Tune no checkpoints and a retry needs none."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(config["ticket"].bundles)

    def setup(self, config: dict[str, Any]) -> None:
        self.trial, self.folder = ray.get(config["ticket"].reference)
        self.training: Any = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            if self.training is None:
                self._start()
            finished = self.training.train_for(_SLICE_S)
        except Exception as error:
            if _is_transient(error):
                self._close()
                raise
            self._fail(error)
            return {"done": True}
        latest = {name: value for row in self.training.rows for name, value in row.items()}
        result = {
            "done": finished,
            "env_steps": self.training.env_steps,
            "share_done": self.training.share_done,
            "latest": latest,
        }
        if finished:
            self._close()
        return result

    def cleanup(self) -> None:
        """Tune stops an unfinished trial through this."""
        if self.training:
            try:
                self.training.checkpoint()
                self.training.write("interrupted")
            finally:
                self._close()

    def _start(self) -> None:
        # Imported here, so that the driver does not pay for RLlib.
        from rl_service.launch.training import Training

        self.training = Training(self.trial, self.folder)
        self.training.restore()

    def _fail(self, error: Exception) -> None:
        cause = error.cause if isinstance(error, RayTaskError) else error
        message = f"{type(cause).__name__}: {' '.join(str(cause).split())}"
        with suppress(OSError):
            (self.folder.artifacts / "error.txt").write_bytes(redact(traceback.format_exc()).encode())
        if self.training:
            self.training.write("failed", message)
        else:
            self.folder.set_state(self.trial, "failed", error=message)
        self._close()

    def _close(self) -> None:
        training, self.training = self.training, None
        if training:
            with suppress(Exception):
                training.close()
        del training
        # Replay is held in reference cycles, and the next trial needs its memory.
        gc.collect()


def _is_transient(error: Exception) -> bool:
    """A lost process is worth another try. A fault in the trial's own code would only happen again."""
    lost_process = isinstance(error, RayError) and not isinstance(error, RayTaskError)
    return lost_process or isinstance(error, TransientError | RayActorError)
