"""A path on any pyarrow filesystem."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import fs

from rl_service.errors import InputError

# A password may hold slashes, as those of AWS do.
_USER_AND_PASSWORD = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d+/)[^\s\"]*|[^/\s]*)@")
_SECRET_PARAMETER = re.compile(r"([?&;][\w.-]*(?:pass|pwd|secret|token|key|sig|credential)[\w.-]*=)[^&;\s\"']+", re.I)


def redact(text: str) -> str:
    """Hides the credentials of every URI in the text."""
    return _SECRET_PARAMETER.sub(r"\1***", _USER_AND_PASSWORD.sub("***@", text))


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str
    scheme: str = ""
    """Such as `s3://`. Empty for a local folder."""

    @classmethod
    def of(cls, path_or_uri: str | os.PathLike[str]) -> Location:
        text = os.fspath(path_or_uri).removeprefix("file://")
        if "://" not in text:
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)))
        try:
            filesystem, path = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, OSError) as error:
            raise InputError(redact(f"{text} cannot be opened: {error}")) from None
        return cls(filesystem, path.rstrip("/"), text.partition("://")[0] + "://")

    def __truediv__(self, name: str) -> Location:
        return Location(self.filesystem, f"{self.path}/{name}", self.scheme)

    def __str__(self) -> str:
        return self.scheme + self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return not self.scheme

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def children(self, hidden: bool = False) -> list[Location]:
        try:
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        except NotADirectoryError:
            return []
        names = sorted(info.base_name for info in found)
        return [self / name for name in names if hidden or not name.startswith(".")]

    def open(self) -> BinaryIO:
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def read_json(self, default: Any = None) -> Any:
        try:
            return json.loads(self.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return default

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """Readers see the old contents or the new, never a part. Buckets work that way by themselves."""
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                yield stream
            return
        folder = os.path.dirname(self.path)
        os.makedirs(folder, exist_ok=True)
        partial = f"{folder}/.partial-{uuid.uuid4().hex}"
        try:
            with open(partial, "wb") as stream:
                yield stream
            os.replace(partial, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)

    def write_bytes(self, data: bytes) -> None:
        with self.create() as stream:
            stream.write(data)

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1, ensure_ascii=False).encode())

    def delete(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self.filesystem.delete_file(self.path)
