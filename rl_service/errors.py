"""The faults that users are told about in a line or two, without a traceback."""

import difflib
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from unittest import mock

type KeyPath = tuple[str | int, ...]


class InputError(ValueError):
    """Bad input. The command exits with 2."""


class SettingError(InputError):
    """Bad input that belongs to one setting of a spec, so that its line can be shown."""

    def __init__(self, setting: str | KeyPath, message: str) -> None:
        super().__init__(setting, message)
        self.path: KeyPath = tuple(setting.split(".")) if isinstance(setting, str) else setting
        self.message = message

    def within(self, *sections: str | int) -> SettingError:
        return SettingError((*sections, *self.path), self.message)

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.message}" if self.path else self.message


class TransientError(RuntimeError):
    """A fault of the machine rather than of the trial, which is therefore tried again."""


def exit_as_error(error: SystemExit, who: str) -> BaseException:
    """What to raise for a `sys.exit` in a user's code, which would otherwise pass for our own end."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    if frame.f_globals.get("__name__", "").startswith("ray."):
        # This is how Ray ends a worker, in the middle of whatever it is doing.
        return error
    file = frame.f_code.co_filename.rpartition("/")[2]
    return RuntimeError(f"{who} called sys.exit({error.code!r}) in {file}, line {line}")


@contextmanager
def exits_as_errors() -> Iterator[None]:
    """Around a user's code in the command's own process, which must not end as if all had gone well."""
    pid, real_exit = os.getpid(), os._exit

    def refuse(code: int) -> None:
        if os.getpid() != pid:
            real_exit(code)
        raise SettingError((), f"a plug-in called os._exit({code})")

    try:
        with mock.patch.object(os, "_exit", refuse):
            yield
    except SystemExit as error:
        raise SettingError((), str(exit_as_error(error, "a plug-in"))) from error


def suggest(name: object, choices: Iterable[str]) -> str:
    """Names the nearest valid choice, or lists the choices when none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    names = sorted(by_lower_case.values())
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
