"""Checkpoints, from which training goes on, and snapshots, which hold weights alone."""

import logging
import uuid
import zipfile
import zlib
from typing import Any

import torch

from rl_service.errors import InputError
from rl_service.store.folder import FORMAT, TrialFolder
from rl_service.store.location import Location

# What zipfile and torch raise, depending on which bytes are wrong. Other OSErrors say nothing about the file.
_DAMAGE = (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)

logger = logging.getLogger(__name__)


def _save(file: Location, state: dict[str, Any]) -> None:
    with file.create() as stream:
        try:
            torch.save(state | {"format": FORMAT}, stream)
        except RuntimeError as error:
            # torch hides a full disk behind a complaint about its position in the file.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def _load(file: Location) -> dict[str, Any]:
    with file.open() as stream:
        # torch reads past a wrong checksum.
        if damaged := zipfile.ZipFile(stream).testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        stream.seek(0)
        return torch.load(stream, map_location="cpu", weights_only=True)


class Checkpoints:
    """A checkpoint counts once the manifest, written after it, names it."""

    def __init__(self, folder: TrialFolder) -> None:
        self.root = folder.root / "checkpoints"
        self.manifest = self.root / "manifest.json"

    def save(self, env_steps: int, state: dict[str, Any], num_to_keep: int) -> None:
        name = f"{env_steps:012d}-{uuid.uuid4().hex[:6]}.pt"
        _save(self.root / name, state)
        kept = [*self._names(), name][-num_to_keep:]
        self.manifest.write_json(kept)
        for file in self.root.children(hidden=True):
            if file.name not in (*kept, self.manifest.name):
                file.delete()

    def latest_step(self) -> int:
        """The env steps of the newest checkpoint, or 0."""
        names = self._names()
        return int(names[-1].partition("-")[0]) if names else 0

    def load_latest(self) -> dict[str, Any] | None:
        """The newest that is whole, or None if none was ever written."""
        names = self._names()
        for count in range(len(names), 0, -1):
            try:
                state = _load(self.root / names[count - 1])
            except _DAMAGE as error:
                logger.warning("checkpoint %s is damaged: %s", names[count - 1], error)
                continue
            if count < len(names):
                self.manifest.write_json(names[:count])
            return state
        if names:
            raise RuntimeError(f"every checkpoint in {self.root} is damaged. Start again with --fresh.")
        return None

    def _names(self) -> list[str]:
        try:
            return self.manifest.read_json([])
        except ValueError:
            # Torn by a power cut. Checksums still tell which files are whole.
            return [file.name for file in self.root.children() if file.name.endswith(".pt")]


class Snapshots:
    def __init__(self, folder: TrialFolder, kind: str = "snapshots") -> None:
        """The kind `start` holds a copy of the weights that the trial started from."""
        self.root = folder.root / kind

    def save(self, env_steps: int, weights: dict[str, Any]) -> None:
        _save(self.root / f"{env_steps:012d}.pt", {"weights": weights})

    def steps(self) -> list[int]:
        return [int(file.name.removesuffix(".pt")) for file in self.root.children() if file.name.endswith(".pt")]

    def choose(self, env_steps: int | None = None) -> int:
        """The step of one snapshot: by default, the latest."""
        steps = self.steps()
        if not steps:
            raise InputError(f"{self.root} has no snapshot yet. One is written at each evaluation.")
        if env_steps is not None and env_steps not in steps:
            raise InputError(f"there is no snapshot at step {env_steps}. Choose from: {', '.join(map(str, steps))}.")
        return steps[-1] if env_steps is None else env_steps

    def load(self, env_steps: int | None = None) -> tuple[int, dict[str, Any]]:
        step = self.choose(env_steps)
        return step, _load(self.root / f"{step:012d}.pt")["weights"]
