"""Tries out the output before trials rely on it. Each node of a cluster runs this, so it imports little."""

import uuid

from rl_service.store.location import Location


def fault_in_writing(file: Location) -> str | None:
    """Writes and deletes a file whose name starts like this one's."""
    trial_file = Location(file.filesystem, f"{file.path}-{uuid.uuid4().hex}", file.scheme)
    try:
        trial_file.write_bytes(b"probe")
        trial_file.delete()
    except OSError as error:
        return str(error.strerror or error)
    return None


def fault_in_sharing(mark: Location) -> str | None:
    """`mark` is a file that another machine has just written."""
    try:
        if not mark.exists():
            return "does not see the files that the driver writes"
    except OSError as error:
        return f"cannot read the output ({error.strerror or error})"
    fault = fault_in_writing(mark)
    return fault and f"cannot write to the output ({fault})"
