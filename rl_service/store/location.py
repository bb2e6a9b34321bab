"""A path on any pyarrow filesystem."""

import json
import mmap
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import fs

from rl_service.credentials import redact
from rl_service.errors import InputError

_TRIES_TO_READ = 100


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
        if isinstance(filesystem, fs.S3FileSystem):
            # A small file is then one billed request instead of three. No URI can ask for this.
            filesystem = fs.S3FileSystem(**filesystem.__reduce__()[1][0] | {"allow_delayed_open": True})
        return cls(filesystem, path.rstrip("/"), text.partition("://")[0] + "://")

    def __truediv__(self, name: str) -> Location:
        return Location(self.filesystem, f"{self.path}/{name}", self.scheme)

    def __str__(self) -> str:
        return self.scheme + self.path

    def at(self, path: str) -> Location:
        """Another place on the same filesystem."""
        return Location(self.filesystem, path, self.scheme)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.filesystem, self.path.rpartition("/")[0], self.scheme)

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
        """pyarrow asks a bucket for the size, and then for that many bytes, of what may be another file by then."""
        for attempt in range(_TRIES_TO_READ):
            with self.open() as stream:
                data, version = stream.read(), _version_of(stream)
            if self.is_local:
                return data
            with self.open() as stream:
                if _version_of(stream) == version:
                    return data
            time.sleep(0.002 * attempt)
        raise OSError(f"{self} was replaced during each of {_TRIES_TO_READ} reads")

    def read_json(self, default: Any = None) -> Any:
        try:
            return json.loads(self.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return default

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """Readers see the old contents or the new, never a part."""
        if not self.is_local:
            # pyarrow completes an upload even after an exception, so none starts until the contents are whole.
            with tempfile.TemporaryFile() as stream:
                yield stream
                stream.flush()
                is_empty = not os.fstat(stream.fileno()).st_size
                self._upload(b"" if is_empty else mmap.mmap(stream.fileno(), 0))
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
        if not self.is_local:
            return self._upload(data)
        with self.create() as stream:
            stream.write(data)

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1, ensure_ascii=False).encode())

    def delete(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self.filesystem.delete_file(self.path)

    def delete_folder(self) -> None:
        """A link is removed, and what it leads to is left."""
        with suppress(FileNotFoundError):
            if not self.is_local:
                self.filesystem.delete_dir(self.path)
            elif os.path.islink(self.path):
                os.remove(self.path)
            else:
                shutil.rmtree(self.path)

    def size(self) -> int:
        """The bytes of all the files in a folder."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return sum(info.size or 0 for info in found)

    def _upload(self, data: bytes | mmap.mmap) -> None:
        # Azure empties a blob as soon as it is opened for writing.
        first = self.parent / f".partial-{uuid.uuid4().hex}" if self.filesystem.type_name == "abfs" else self
        with self.filesystem.open_output_stream(first.path, compression=None) as stream:
            stream.write(pa.py_buffer(data))
        if first is not self:
            self.filesystem.copy_file(first.path, self.path)
            first.delete()


def _version_of(stream: Any) -> tuple[int, dict[str, bytes]]:
    marks = ("etag", "last-modified", "generation")
    return stream.size(), {key: value for key, value in stream.metadata().items() if key.lower() in marks}
