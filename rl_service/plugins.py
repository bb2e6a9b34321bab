"""Users' own files: bundled with a trial, unpacked wherever it runs, and imported from there."""

import ast
import functools
import importlib
import importlib.util
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from rl_service.errors import InputError, suggest
from rl_service.seeding import derive_seed

MAX_BUNDLE_BYTES = 64 * 2**20

type Bundle = dict[str, bytes]
_active: Bundle = {}
_folder = Path()


def is_plugin(reference: str) -> bool:
    return ".py:" in reference


def files_of(references: Iterable[str]) -> list[str]:
    return [reference.rpartition(":")[0] for reference in references if is_plugin(reference)]


def bundle(folder: Path, names: Iterable[str]) -> Bundle:
    """Reads the named files, and the modules beside them that they import."""
    contents: Bundle = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        file = folder / name
        if name in contents:
            continue
        if not file.is_file():
            neighbours = [entry.name for entry in file.parent.glob("*") if entry.is_file()]
            raise InputError(f"{name} is not beside the spec. {suggest(file.name, neighbours)}")
        if file.stat().st_size + sum(map(len, contents.values())) > MAX_BUNDLE_BYTES:
            raise InputError(f"{name} takes a trial's files past the limit of {MAX_BUNDLE_BYTES >> 20} MiB")
        contents[name] = file.read_bytes()
        if file.suffix == ".py":
            waiting += _local_imports(folder, name, contents[name])
    return contents


def _local_imports(folder: Path, name: str, source: bytes) -> list[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"{name}, line {error.lineno}: {error.msg}") from error
    modules = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module]
    home = (folder / name).parent
    found: list[Path] = []
    for top in {module.partition(".")[0] for module in modules} - {__package__}:
        found += home.glob(f"{top}.py")
        if (home / top / "__init__.py").is_file():
            found += (home / top).rglob("*.py")
    return [str(PurePosixPath(name).parent / file.relative_to(home)) for file in found]


def stored_name(name: str) -> str:
    """Where a bundled file is kept: always inside the bundle, even if it came from `../` or `/`."""
    return "/".join("_" if part in ("..", "/") else part for part in PurePosixPath(name).parts)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rl-service-files-")


def is_bundled(file: str) -> bool:
    return file.startswith(_scratch().name)


def activate(contents: Bundle) -> None:
    """Makes `load` and `path` refer to this bundle, and forgets the modules of the previous one."""
    if contents == _active:
        return
    for name, module in list(sys.modules.items()):
        if is_bundled(str(getattr(module, "__dict__", {}).get("__file__"))):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if not is_bundled(entry)]
    global _folder
    _folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    _active.clear()
    _active.update(contents)
    for name, data in contents.items():
        path(name).parent.mkdir(parents=True, exist_ok=True)
        path(name).write_bytes(data)


def path(name: str) -> Path:
    """A file of the active bundle. Outside a trial, the file itself."""
    return _folder / stored_name(name) if name in _active else Path(name)


def load(reference: str) -> Any:
    """Imports `file.py:Name` or `package.module:Name`."""
    source, _, name = reference.rpartition(":")
    try:
        module = _import_file(path(source)) if is_plugin(reference) else importlib.import_module(source)
    except Exception as error:
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public = [entry for entry in vars(module) if not entry.startswith("_")]
        raise InputError(f"{source} has no '{name}'. {suggest(name, public)}")
    return getattr(module, name)


def _import_file(file: Path) -> Any:
    # Named after its place, so that a plug-in called random.py or env.py shadows nothing.
    name = f"rl_service_plugin_{derive_seed(str(file.resolve()))}"
    if name not in sys.modules:
        sys.path.append(str(file.resolve().parent))
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
