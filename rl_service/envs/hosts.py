"""Keeps an object in a subprocess. Forking is unsafe among Ray's threads, and spawning would rerun a user's script."""

import os
import pickle
import signal
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from rl_service import plugins
from rl_service.envs.generators import Generators
from rl_service.envs.watchdog import StepTimeout
from rl_service.errors import TransientError

# The subprocess has a watchdog of its own, which knows more and should speak first.
_GRACE_S = 60
_CLOSING_S = 10


class Host:
    def __init__(self, limit_s: float, create: Callable[..., Any], *arguments: Any) -> None:
        """Returns at once, so that several can start together. The first `receive` waits for `create`."""
        self.limit_s = limit_s
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-c", f"import {__name__} as host; host.serve({theirs.fileno()})"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=environment
            )
        self.close = weakref.finalize(self, _end, self._connection, self.process)
        # The recipe is unpickled apart, once the files that it may name are there.
        self._post((plugins.active(), Generators().state, _dumps((create, arguments))))

    def send(self, method: str, *arguments: Any) -> None:
        self._post((method, arguments))

    def receive(self) -> Any:
        if not self._connection.poll(self.limit_s + _GRACE_S):
            self.process.kill()
            raise StepTimeout(f"the env did not answer within {self.limit_s:g} s. Raise env.step_timeout_s if need be.")
        try:
            result = pickle.loads(self._connection.recv_bytes())
        except EOFError, ConnectionError:
            raise TransientError(f"the env's process ended with code {self.process.wait()}") from None
        if isinstance(result, BaseException):
            raise result
        return result

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def _post(self, message: Any) -> None:
        # If the process has ended, `receive` says so.
        with suppress(ConnectionError):
            self._connection.send_bytes(_dumps(message))


def run_apart[T](limit_s: float, function: Callable[..., T], *arguments: Any) -> T:
    """Calls the function in a process that ends with it."""
    host = Host(limit_s, _Result, function, arguments)
    try:
        host.receive()
        result: T = host.call("get")
        return result
    finally:
        host.close()


class _Result:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.value = function(*arguments)

    def get(self) -> Any:
        return self.value

    def close(self) -> None:
        self.value = None


class RemoteEnv(gym.Env[Any, Any]):
    def __init__(self, limit_s: float, create: Callable[..., gym.Env[Any, Any]], *arguments: Any) -> None:
        self._host = Host(limit_s, _ServedEnv, create, arguments)
        self._host.receive()
        vars(self).update(self._host.call("attributes"))
        if vars(self).pop("has_masks"):
            self.action_masks = lambda: self._host.call("action_masks")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._host.call("reset", seed, options)

    def step(self, action: Any) -> Any:
        return self._host.call("step", action)

    def render(self) -> Any:
        return self._host.call("render")

    def close(self) -> None:
        self._host.close()


class _ServedEnv:
    def __init__(self, create: Callable[..., gym.Env[Any, Any]], arguments: tuple[Any, ...]) -> None:
        self.env = create(*arguments)
        self.render, self.close = self.env.render, self.env.close

    def attributes(self) -> dict[str, Any]:
        names = ("observation_space", "action_space", "metadata", "render_mode", "_max_episode_steps", "noop_action")
        found = {name: self.env.get_wrapper_attr(name) for name in names if self.env.has_wrapper_attr(name)}
        return found | {"has_masks": self.env.has_wrapper_attr("action_masks")}

    def action_masks(self) -> Any:
        return self.env.get_wrapper_attr("action_masks")()

    def reset(self, seed: int | None, options: Any) -> Any:
        if seed is not None:
            Generators().seed(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, plain_info(info)

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        return *results, plain_info(info)


def plain_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """Without handles to the engine and the like, which cannot leave their process."""
    kinds = int | float | str | np.generic | np.ndarray | list | tuple | Mapping | None
    return {k: plain_info(v) if isinstance(v, Mapping) else v for k, v in info.items() if isinstance(v, kinds)}


def serve(descriptor: int) -> None:
    """Ends when the parent closes the connection, or dies."""
    for number in (signal.SIGINT, signal.SIGTERM):
        # The trial decides when to stop, and saves first. A handler, unlike SIG_IGN, is not passed on to engines.
        signal.signal(number, lambda *_: None)
    connection, served = Connection(descriptor), None
    with suppress(EOFError, ConnectionError):
        files, state, recipe = pickle.loads(connection.recv_bytes())
        try:
            plugins.activate(files)
            generators = Generators()
            generators.state = state
            generators.take()
            create, arguments = pickle.loads(recipe)
            served, answer = create(*arguments), _dumps(None)
        except Exception as error:
            answer = _dump_error(error)
        while True:
            connection.send_bytes(answer)
            method, arguments = pickle.loads(connection.recv_bytes())
            try:
                answer = _dumps(getattr(served, method)(*arguments))
            except Exception as error:
                answer = _dump_error(error)
    if served is not None:
        served.close()


def _dumps(value: Any) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except pickle.PicklingError, AttributeError:
        return bytes(cloudpickle.dumps(value))


def _dump_error(error: Exception) -> bytes:
    details = f"In the env's process:\n{''.join(traceback.format_exception(error))}"
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(details)
    return pickle.dumps(copy)


def _end(connection: Connection, process: subprocess.Popen[bytes]) -> None:
    connection.close()
    try:
        process.wait(_CLOSING_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
