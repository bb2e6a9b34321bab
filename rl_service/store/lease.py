"""Keeps two launches from running the same trial into one output. A bucket has no locks, so this needs none."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from rl_service.errors import InputError
from rl_service.store.location import Location

_RENEWAL_S = 3.0
_SILENCE_OF_THE_DEAD_S = 30.0
# Far more than the clocks of two machines differ by.
_SURELY_DEAD_S = 3600.0


@contextmanager
def lease(
    output: Location, trials: Iterable[str], sources: Iterable[str] = (), silence_s: float = _SILENCE_OF_THE_DEAD_S
) -> Iterator[None]:
    """`trials` are named `<experiment>/<identity>`, and `sources` are the paths of the folders that they start from.

    Each launch writes its claim before it reads the others', so two that race cannot both go on.
    """
    folder = output / ".launches"
    file = folder / f"{uuid.uuid4().hex}.json"
    names = set(trials)
    claim = {"host": socket.gethostname(), "pid": os.getpid(), "trials": sorted(names), "sources": sorted(sources)}
    claim |= {"process_table": _process_table(), "started": _start_of(os.getpid())}
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEWAL_S):
            with suppress(OSError):
                file.write_json(claim | {"renewed": time.time()})

    file.write_json(claim | {"renewed": time.time()})
    renewer = threading.Thread(target=renew, name="lease", daemon=True)
    renewer.start()
    try:
        for other in folder.children():
            theirs = other.read_json()
            if other.name == file.name or not theirs or names.isdisjoint(theirs["trials"]):
                continue
            if _lives(other, theirs, silence_s):
                raise InputError(
                    f"process {theirs['pid']} on {theirs['host']} is running these trials into {output}. "
                    "Wait for it, stop it, or give another --output."
                )
            other.delete()
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            file.delete()


def _lives_here(claim: dict[str, Any]) -> bool | None:
    """None if its process is not one that this machine can see."""
    is_here = claim["process_table"] and claim["process_table"] == _process_table()
    return _start_of(claim["pid"]) == claim["started"] if is_here else None


def _lives(file: Location, claim: dict[str, Any], silence_s: float) -> bool:
    if (lives := _lives_here(claim)) is not None:
        return lives
    if time.time() > claim["renewed"] + _SURELY_DEAD_S:
        return False
    print(f"Checking for up to {silence_s:g} s whether the launch on {claim['host']} is still alive.", flush=True)
    deadline = time.monotonic() + silence_s
    while (latest := file.read_json()) == claim and time.monotonic() < deadline:
        time.sleep(0.5)
    return latest not in (None, claim)


def _process_table() -> str | None:
    """Equal for two processes only if a pid means the same to both. A host's name does not promise that."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return None


def _start_of(pid: int) -> int | None:
    """Seconds after boot, which tells a process from a later one with its pid. None if it has ended."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else round(process.create_time() - psutil.boot_time())
    except psutil.NoSuchProcess:
        return None


def live_experiments(output: Location) -> set[str]:
    """The experiments that some launch is running, as far as can be told without waiting."""
    return {name.rpartition("/")[0] for claim in _live_claims(output) for name in claim["trials"]}


def live_sources(output: Location) -> list[Location]:
    return [output.at(path) for claim in _live_claims(output) for path in claim.get("sources", [])]


def _live_claims(output: Location) -> Iterator[dict[str, Any]]:
    for claim in filter(None, (file.read_json() for file in (output / ".launches").children())):
        if (lives := _lives_here(claim)) is None:
            lives = time.time() < claim["renewed"] + _SILENCE_OF_THE_DEAD_S
        if lives:
            yield claim
