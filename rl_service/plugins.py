"""Users' own files, unpacked wherever a trial runs and imported from there. spec/gather.py collects them."""

import ast
import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePosixPath
from typing import Any

from rl_service.errors import InputError, exit_as_error, suggest
from rl_service.seeding import derive_seed

OUTSIDE = "_outside"
"""The folder of a bundle that holds copies of modules from elsewhere, such as PYTHONPATH."""
_PLUGIN_PREFIX = "rl_service_plugin_"
_SCRATCH_PREFIX = "rl-service-files-"

type Bundle = dict[str, bytes]
_active: Bundle = {}
_folder: Path | None = None
_originals: Path | None = None


class _Finder:
    """Knows the folder of each top-level module of the active bundle, and comes before `sys.path`."""

    def __init__(self) -> None:
        self.homes: dict[str, Path] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.homes[name])]) if name in self.homes else None


_finder = _Finder()


def is_plugin(reference: str) -> bool:
    return ".py:" in reference


def files_of(references: Iterable[str]) -> list[str]:
    return [reference.rpartition(":")[0] for reference in references if is_plugin(reference)]


def stored_name(name: str) -> str:
    """Where a bundled file is kept: always inside the bundle, even if it came from `../` or `/`."""
    return "/".join("_" if part in ("..", "/") else part for part in PurePosixPath(name).parts)


def fingerprint(name: str, contents: bytes) -> str:
    """A hash of a file. That of Python source leaves out comments, docstrings and layout."""
    return _fingerprint(name.endswith(".py"), contents)


@functools.lru_cache(maxsize=1024)
def _fingerprint(is_source: bool, contents: bytes) -> str:
    if is_source and b"__doc__" not in contents:
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            contents = ast.dump(_WithoutProse().visit(ast.parse(contents))).encode()
    return hashlib.sha256(contents).hexdigest()[:16]


class _WithoutProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None


def find_on_path(module: str) -> Path | None:
    """The file or folder of a top-level module as Python finds it without a bundle. Nothing is imported."""
    for finder in sys.meta_path:
        if finder is not _finder and (spec := finder.find_spec(module, None)):
            place = next(iter(spec.submodule_search_locations or []), spec.origin)
            return Path(place).absolute() if place else None
    return None


def is_installed(module: str) -> bool:
    """Whether it is Python's, ours, or in site-packages. A user's file never shadows such a module."""
    if module in sys.stdlib_module_names or module in (__package__, "__main__"):
        return True
    place = find_on_path(module)
    if place is None or (place.is_dir() and not any(place.rglob("*.py")) and not any(place.rglob("*.so"))):
        return False
    in_site = place.is_relative_to(sysconfig.get_path("purelib"))
    return in_site or not {"site-packages", "dist-packages"}.isdisjoint(place.parts)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX)


def name_in_bundle(file: str) -> str | None:
    """What the user calls a source file of theirs, whichever process ran it. None if it is not theirs."""
    if _SCRATCH_PREFIX in file:
        return file.partition(_SCRATCH_PREFIX)[2].split("/", 2)[-1].removeprefix(f"{OUTSIDE}/")
    for home in set(_finder.homes.values()):
        name = file.removeprefix(os.path.join(home, ""))
        if name != file and _finder.homes.get(name.partition("/")[0].removesuffix(".py")) == home:
            return name
    return None


def import_from(originals: Path) -> None:
    """From now on, modules that are unchanged in this folder run from there, so that a debugger finds their lines."""
    global _originals
    _originals = originals
    activate({})


def active() -> Bundle:
    return dict(_active)


def folder() -> Path | None:
    """Where the active bundle is unpacked, unless it is empty."""
    return _folder


def among_files(place: Path | None = None) -> contextlib.AbstractContextManager[Any]:
    """Within this, the files of the active bundle open by their bare names."""
    place = place or _folder
    return contextlib.chdir(place) if place else contextlib.nullcontext()


def activate(contents: Bundle) -> None:
    """Makes `load`, `path` and imports refer to this bundle, and forgets the modules of the previous one."""
    global _folder
    if contents == _active:
        return
    _forget(lambda top: top in _finder.homes or top.startswith(_PLUGIN_PREFIX))
    _finder.homes.clear()
    _active.clear()
    _active.update(contents)
    _folder = Path(tempfile.mkdtemp(dir=_scratch().name)) if contents else None
    if _folder is None:
        return
    for name, data in contents.items():
        path(name).parent.mkdir(parents=True, exist_ok=True)
        path(name).write_bytes(data)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        # A package that registers its envs does so again each time that it is imported afresh.
        warnings.filterwarnings("ignore", ".*Overriding environment")
    for module in _offer_modules_in(_folder):
        _prefer_the_original(module, "", _originals)
    for module in _offer_modules_in(_folder / OUTSIDE):
        place = find_on_path(module)
        _prefer_the_original(module, f"{OUTSIDE}/", place and place.parent)


def _forget(is_stale: Any) -> None:
    # A copy, since the thread that feeds MLflow may be importing.
    for name in [name for name in sys.modules.copy() if is_stale(name.partition(".")[0])]:
        del sys.modules[name]


def _offer_modules_in(home: Path) -> set[str]:
    found = {file.relative_to(home).parts[0].removesuffix(".py") for file in home.rglob("*.py")} - {OUTSIDE}
    modules = {module for module in found if module not in _finder.homes and not is_installed(module)}
    _finder.homes |= dict.fromkeys(modules, home)
    if modules:
        _forget(modules.__contains__)
    return modules


def _prefer_the_original(module: str, prefix: str, home: Path | None) -> None:
    """While it is unchanged, because it may read files outside its own folder, which the copy lacks."""
    if home is None:
        return
    for name, data in _active.items():
        if stored_name(name) == f"{prefix}{module}.py" or stored_name(name).startswith(f"{prefix}{module}/"):
            file = home / stored_name(name).removeprefix(prefix)
            if not file.is_file() or fingerprint(name, file.read_bytes()) != fingerprint(name, data):
                return
    _finder.homes[module] = home


def path(name: str) -> Path:
    """A file of the active bundle. Outside a trial, the file itself."""
    return _folder / stored_name(name) if _folder and name in _active else Path(name)


def load(reference: str) -> Any:
    """Imports `file.py:Name` or `package.module:Name`."""
    source, _, name = reference.rpartition(":")
    try:
        file = path(source).absolute()
        with among_files():
            module = _import_file(source, file) if is_plugin(reference) else importlib.import_module(source)
    except SystemExit as error:
        raise InputError(f"{source} cannot be imported: {exit_as_error(error, 'it')}") from error
    except Exception as error:
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public = [entry for entry in vars(module) if not entry.startswith("_")]
        raise InputError(f"{source} has no '{name}'. {suggest(name, public)}")
    return getattr(module, name)


def _import_file(source: str, file: Path) -> Any:
    if source in _active:
        _offer_modules_in(file.parent)
        # Under its own name if it can be, so that a file which imports it gets the same module.
        parts = PurePosixPath(stored_name(source)).with_suffix("").parts
        if all(map(str.isidentifier, parts)) and _finder.homes.get(parts[0], Path()) in (_folder, _originals):
            return importlib.import_module(".".join(parts))
    # Otherwise under one that shadows nothing, as random.py would.
    name = f"{_PLUGIN_PREFIX}{derive_seed(source if source in _active else str(file))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
