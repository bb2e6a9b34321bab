"""Words a trial's failure, with the line of the user's own code first."""

import re
import traceback
from typing import NamedTuple

from rl_service import plugins
from rl_service.credentials import redact

# Read from text, since that is all that comes back from a remote runner or an env's own process.
_FRAME = re.compile(r'File "(?P<file>[^"\n]+)", line (?P<line>\d+), in \S+\n(?: {4}(?P<code>.*))?')


class Failure(NamedTuple):
    message: str
    details: str


def describe_failure(error: BaseException, cause: BaseException | None = None, prefix: str = "") -> Failure:
    """`cause` is the exception inside `error`, if that only carries one from another process."""
    cause = cause or error
    message = f"{prefix}{type(cause).__name__}: {' '.join(str(cause).split())}"
    details = "".join(traceback.format_exception(error))
    for frame in reversed(list(_FRAME.finditer(details))):
        if name := plugins.name_in_bundle(frame["file"]):
            place = f"{name}, line {frame['line']}"
            details = f"{place}\n    {(frame['code'] or '').strip()}\n{message}\n\n{details}"
            message = f"{place}: {message}"
            break
    return Failure(redact(message), redact(details))
