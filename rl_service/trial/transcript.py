"""Keeps what a trial prints, from Python or from native code, in its folder."""

import functools
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rl_service.credentials import redact
from rl_service.store.folder import TrialFolder

_STREAMS = (1, 2)
_BYTES_FROM_THE_START, _BYTES_FROM_THE_END = 2**16, 2**19
_GAP = b"\n[Some output is left out here.]\n"


class Capture:
    """Sends this process's output to a local file, where it outlasts a crash."""

    def __init__(self, name: str) -> None:
        self.file = Path(tempfile.gettempdir(), f"rl-service-printed-{name}")
        self.descriptor = os.open(self.file, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        _flush()
        self.originals = {stream: os.dup(stream) for stream in _STREAMS}
        for stream in _STREAMS:
            os.dup2(self.descriptor, stream)

    def take(self) -> bytes:
        """What has been printed since the last call, without credentials."""
        _flush()
        printed = os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)
        os.ftruncate(self.descriptor, 0)
        return redact(_shortened(printed).decode(errors="replace")).encode()

    def close(self) -> None:
        for stream, original in self.originals.items():
            os.dup2(original, stream)
            os.close(original)
        os.close(self.descriptor)
        self.file.unlink(missing_ok=True)


class Transcript:
    def __init__(self, folder: TrialFolder) -> None:
        self.file = folder.printed
        self.text = self.file.read_bytes() if self.file.exists() else b""
        # Named after the trial, so that its next try finds the last words of a process that died.
        self.capture = Capture(folder.record()["uid"])
        self.save()

    def save(self, from_elsewhere: bytes = b"") -> None:
        if new := self.capture.take() + from_elsewhere:
            self.text = _shortened(self.text + new)
            with suppress(OSError):
                self.file.write_bytes(self.text)

    def close(self) -> None:
        self.save()
        self.capture.close()


def take_printed(worker: object) -> bytes:
    """Runs in a remote runner or Learner. The first call starts the capture."""
    return _capture_in_worker().take()


@functools.cache
def _capture_in_worker() -> Capture:
    capture = Capture(f"worker-{os.getpid()}")
    capture.file.unlink()
    return capture


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def _shortened(text: bytes) -> bytes:
    if len(text) <= _BYTES_FROM_THE_START + len(_GAP) + _BYTES_FROM_THE_END:
        return text
    return text[:_BYTES_FROM_THE_START] + _GAP + text[-_BYTES_FROM_THE_END:]
