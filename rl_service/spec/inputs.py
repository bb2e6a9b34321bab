"""The files and variables that an env's kwargs refer to, and that stay where they are instead of travelling."""

import functools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rl_service import credentials
from rl_service.envs.settings import EnvSettings
from rl_service.spec.gather import hash_of, version_of
from rl_service.spec.recipe import Recipe, describe_change, differing, is_behaviour, slow_hash

# Kwargs with these words name a file that the env writes, or one that must not be copied.
_NAMES_NO_INPUT = re.compile(
    r"(^|_)(log|logs|logfile|out|output|trace|record|save|dump|key|keyfile|token|secrets?|credentials?|password)($|_)",
    re.IGNORECASE,
)
# Native code opens these unseen by Python, and hardly ever to write them.
_MODELS_AND_DATA = (".xml", ".urdf", ".sdf", ".wad", ".cfg", ".bin", ".onnx", ".pt", ".h5", ".parquet", ".png", ".npy")


class _Opened:
    """What users' code has opened while it was being tried."""

    def __init__(self) -> None:
        self.is_listening = False
        self.read: set[str] = set()
        self.written: set[str] = set()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.is_listening and event == "open" and isinstance(arguments[0], str | os.PathLike):
            is_written = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (self.written if is_written else self.read).add(os.path.abspath(arguments[0]))


_opened = functools.cache(_Opened)


def paths_in(env: EnvSettings) -> list[str]:
    """The text in kwargs that may name a file to read."""
    return [
        value
        for path, value in credentials.leaves(_kwargs_of(env))
        if type(value) is str and not value.endswith(".log") and not any(_NAMES_NO_INPUT.search(str(k)) for k in path)
    ]


def outside_inputs(envs: list[EnvSettings]) -> Recipe:
    """A hash of each that exists on this machine."""
    variables = credentials.plain_variables(list(map(_kwargs_of, envs)))
    inputs = {f"variable {name}": slow_hash(value) for name, value in variables.items()}
    texts = (text for env in envs for text in paths_in(env))
    files = (text for text in texts if os.path.isabs(_place(text)) and os.path.isfile(_place(text)))
    return inputs | {f"file {text}": hash_of(Path(_place(text))) for text in files}


@contextmanager
def keeping_those_read(inputs: Recipe) -> Iterator[None]:
    """Around a try of the env. Takes out the files that it does not read, or writes to, such as its own records."""
    files = {entry: os.path.abspath(_place(entry[5:])) for entry in inputs if entry.startswith("file ")}
    if not files:
        yield
        return
    opened = _opened()
    opened.is_listening = True
    try:
        yield
    finally:
        opened.is_listening = False
    for entry, file in files.items():
        if file in opened.written or not (file in opened.read or file.lower().endswith(_MODELS_AND_DATA)):
            del inputs[entry]


def changed_surroundings(recipe: Recipe, inputs: Recipe, envs: list[EnvSettings]) -> list[str]:
    """What a stored trial relied on, did not keep a copy of, and would find different on this machine."""
    # A package that travels with the trial is the same everywhere.
    travelling = {re.split(r"[/.]", entry[5:])[0] for entry in recipe if entry.startswith("file ")}
    packages = {entry[8:] for entry in recipe if entry.startswith("package ") and not is_behaviour(entry)} - travelling
    then = inputs | {f"package {name}": recipe[f"package {name}"] for name in packages}
    now = outside_inputs(envs) | {f"package {name}": version for name in packages if (version := version_of(name))}
    return [describe_change(e, then[e], now[e]) for e in differing(then, now) if e in then and e in now]


def _kwargs_of(env: EnvSettings) -> list[dict[str, Any]]:
    return [env.kwargs, *(wrapper.kwargs for wrapper in env.wrappers)]


def _place(text: str) -> str:
    return os.path.expanduser(text) if text.startswith("~/") else text
