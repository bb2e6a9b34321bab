"""Every use of a private part of Ray. tests/test_ray_internals.py checks each assumption."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock


class WithoutLogFolder:
    """For an Algorithm. Outside Tune's control, each would leave an empty folder in ~/ray_results."""

    def _setup_logdir(self) -> None:
        self._logdir = None


class WithoutDDP:
    """For a TorchLearner that averages its own gradients, in one flat buffer."""

    def _make_modules_ddp_if_necessary(self) -> None:
        pass


@contextmanager
def head_without_api_server() -> Iterator[None]:
    """That daemon asks cloud metadata addresses who it is, even with usage statistics and dashboard off."""
    from ray._private.node import Node

    with mock.patch.object(Node, "start_api_server", lambda *args, **kwargs: None):
        yield
