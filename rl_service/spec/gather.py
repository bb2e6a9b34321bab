"""Collects what a trial takes from its user: the files that its settings name, and all that those import."""

import ast
import functools
import hashlib
import importlib.metadata
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rl_service import plugins
from rl_service.errors import InputError, suggest

MAX_BUNDLE_BYTES = 64 * 2**20
# Tools that provide no env. To set every trial aside at each of their releases would only lose results.
_GENERAL_LIBRARIES = {
    *("cv2", "gymnasium", "imageio", "matplotlib", "mlflow", "numpy", "onnx", "onnxruntime", "pandas", "PIL", "psutil"),
    *("pyarrow", "pydantic", "pygame", "pytest", "ray", "rich", "scipy", "torch", "tqdm", "typing_extensions", "yaml"),
}
_NOT_DATA = {".pyc", ".pyi", ".md", ".rst", ".ipynb", ".log", ".out", ".swp", ".orig", ".bak"}
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[\w./-]+")
_IMPORTERS = {"import_module", "__import__", "iter_modules", "walk_packages", "spec_from_file_location", "run_path"}


class Gathered(NamedTuple):
    files: plugins.Bundle
    """All that travels with the trial."""
    marks: dict[str, str]
    """What counts for its identity: `file <name>` with a hash, and `package <name>` with a version."""


class _Imports(NamedTuple):
    modules: frozenset[str]
    """Relative ones start with dots. `from a import b` gives `a.b`, in case `b` is a module."""
    guesses: frozenset[str]
    """Modules that only a string names, as in `entry_point="lab.envs:Maze"`."""
    is_dynamic: bool
    folders: tuple[str, ...]
    """Those that it may add to `sys.path`."""


def gather(folder: Path, names: Iterable[str], modules: Iterable[str] = (), stored: bool = False) -> Gathered:
    """`names` are files or folders beside the spec. With `stored`, `folder` is a trial's own copy of them."""
    gatherer = _Gatherer(folder, stored)
    for name in names:
        gatherer.add_named(name)
    for module in modules:
        if not gatherer.follow(module, PurePosixPath()):
            gatherer.marks[f"missing {module}"] = "here"
    gatherer.add_package_data()
    return Gathered(dict(sorted(gatherer.files.items())), gatherer.marks)


@functools.cache
def version_of(module: str) -> str | None:
    """Of the distribution that installed a top-level module."""
    try:
        return importlib.metadata.version(module)
    except importlib.metadata.PackageNotFoundError:
        names = _distributions().get(module) if plugins.is_installed(module) else None
        return ", ".join(importlib.metadata.version(name) for name in sorted(set(names))) if names else None


_distributions = functools.cache(importlib.metadata.packages_distributions)


class _Gatherer:
    def __init__(self, folder: Path, stored: bool) -> None:
        self.folder, self.stored = folder, stored
        self.files: plugins.Bundle = {}
        self.marks: dict[str, str] = {}
        self._added_to_path: list[Path] = []
        self._packages: dict[PurePosixPath, Path] = {}

    def add_named(self, name: str) -> None:
        file = self._beside(name)
        if file.is_dir():
            for inner in _files_in(file):
                self.add_named(str(PurePosixPath(name, inner.relative_to(file))))
        elif file.is_file():
            self._add(name, file)
        else:
            neighbours = [entry.name for entry in file.parent.glob("*") if entry.is_file()]
            raise InputError(f"{name} is not beside the spec. {suggest(file.name, neighbours)}")

    def follow(self, module: str, home: PurePosixPath, is_guess: bool = False) -> bool:
        """`home` is the folder, within the bundle, of the file that imports it. Returns whether it was found."""
        top, *inner = module.split(".")
        if top in _GENERAL_LIBRARIES or top in sys.stdlib_module_names or top == plugins.__package__:
            return True
        if plugins.is_installed(top):
            if not is_guess:
                self._mark_version(top)
            return True
        if found := self._find(top, home):
            self._add_module(*found, inner)
            if found[0].parts[0] == plugins.OUTSIDE:
                self._mark_version(top)
            return True
        compiled = plugins.find_on_path(top)
        if compiled and compiled.is_file():
            self.marks[f"file {top}{compiled.suffix}"] = hash_of(compiled)
        return bool(compiled)

    def add_package_data(self) -> None:
        """A package travels whole. Which data it opens cannot be told, so all of it counts."""
        for name, package in self._packages.items():
            for file in sorted(_files_in(package), key=lambda file: (file.suffix != ".py", file.stat().st_size)):
                key = str(name / file.relative_to(package))
                if key in self.files or (file.suffix != ".py" and not _is_data(file)):
                    continue
                if self._fits(file):
                    self.files[key] = file.read_bytes()
                if file.suffix != ".py":
                    self.marks[_mark(key)] = hash_of(file)

    def _beside(self, name: str | PurePosixPath) -> Path:
        return self.folder / (plugins.stored_name(str(name)) if self.stored else name)

    def _find(self, top: str, home: PurePosixPath) -> tuple[PurePosixPath, Path] | None:
        """Its name in the bundle and its place on the disk, both without `.py`."""
        outside = PurePosixPath(plugins.OUTSIDE, top)
        beside = [home / top, PurePosixPath(top)] if home.parts[:1] != (plugins.OUTSIDE,) else [PurePosixPath(top)]
        places = [(name, self._beside(name)) for name in [*beside, *[outside] * self.stored]]
        if on_path := plugins.find_on_path(top):
            places.append((outside, on_path if on_path.is_dir() else on_path.with_name(top)))
        places += [(outside, folder / top) for folder in (*self._added_to_path, Path.cwd())]
        # As in Python, a folder without __init__.py comes last.
        for is_module in (_source_of, lambda place: place.is_dir() and any(place.rglob("*.py"))):
            if found := next((pair for pair in places if is_module(pair[1])), None):
                return found
        return None

    def _add_module(self, name: PurePosixPath, place: Path, inner: list[str]) -> None:
        """Each package on the way to a module is imported too."""
        if (place / "__init__.py").is_file() and not any(parent in self._packages for parent in name.parents):
            self._packages[name] = place
        if source := _source_of(place):
            self._add(f"{name}/__init__.py" if source.parent == place else f"{name}.py", source)
        if inner and place.is_dir():
            self._add_module(name / inner[0], place / inner[0], inner[1:])

    def _add(self, name: str, file: Path) -> None:
        if name in self.files:
            return
        if not self._fits(file):
            raise InputError(f"{name} takes a trial's files past the limit of {MAX_BUNDLE_BYTES >> 20} MiB")
        self.files[name] = file.read_bytes()
        self.marks[_mark(name)] = plugins.fingerprint(name, self.files[name])
        if file.suffix != ".py":
            return
        try:
            imports = _imports_of(self.files[name])
        except SyntaxError as error:
            raise InputError(f"{name}, line {error.lineno}: {error.msg}") from error
        home = PurePosixPath(name).parent
        self._added_to_path += [Path(folder) for folder in imports.folders if os.path.isdir(folder)]
        if home.name not in ("", "..", plugins.OUTSIDE) and (file.parent / "__init__.py").is_file():
            self._add_module(home, file.parent, [])
        for module in sorted(imports.modules | imports.guesses):
            if ups := len(module) - len(module.lstrip(".")):
                package = PurePosixPath(name).parents[min(ups, len(home.parts) + 1) - 1]
                self._add_module(package, file.parents[ups - 1], module.lstrip(".").split("."))
            else:
                self.follow(module, home, module not in imports.modules)
        if imports.is_dynamic:
            for top, folder in list(self._packages.items()):
                for source in _files_in(folder) if home.is_relative_to(top) or not home.name else []:
                    if source.suffix == ".py":
                        self._add(str(top / source.relative_to(folder)), source)

    def _fits(self, file: Path) -> bool:
        return file.stat().st_size + sum(map(len, self.files.values())) <= MAX_BUNDLE_BYTES

    def _mark_version(self, top: str) -> None:
        if version := version_of(top):
            self.marks[f"package {top}"] = version


def hash_of(file: Path) -> str:
    status = file.stat()
    return _hash_of(file, status.st_size, status.st_mtime_ns)


@functools.cache
def _hash_of(file: Path, size: int, modified: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _mark(name: str) -> str:
    """The same wherever a module was found, so that moving it changes nothing."""
    return f"file {name.removeprefix(f'{plugins.OUTSIDE}/')}"


def _source_of(place: Path) -> Path | None:
    return next((file for file in (place / "__init__.py", place.with_name(f"{place.name}.py")) if file.is_file()), None)


def _files_in(folder: Path) -> Iterator[Path]:
    """Without hidden files, caches and output folders."""
    for parent, folders, names in folder.walk():
        is_output = not {".specs", ".launches", "mlflow.db"}.isdisjoint([*folders, *names])
        folders[:] = [] if is_output else sorted(f for f in folders if not f.startswith((".", "__pycache__")))
        files = [] if is_output else [parent / name for name in sorted(names) if not name.startswith(".")]
        yield from (file for file in files if file.is_file())


def _is_data(file: Path) -> bool:
    is_spec = file.suffix in (".yaml", ".yml") and re.search(rb"^algorithm:", file.read_bytes(), re.MULTILINE)
    return not is_spec and file.suffix not in _NOT_DATA and not file.name.endswith("~")


@functools.lru_cache(maxsize=1024)
def _imports_of(source: bytes) -> _Imports:
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(source)))
    modules, is_dynamic = set(), False
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                modules |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = "." * level + (f"{module}." if module else "")
                modules |= {prefix + alias.name for alias in aliases}
                is_dynamic |= any(alias.name == "*" for alias in aliases) and not module
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)) if called in _IMPORTERS:
                first = node.args[0] if node.args else None
                if called in ("import_module", "__import__") and isinstance(first, ast.Constant):
                    modules.add(str(first.value))
                else:
                    is_dynamic = True
            case ast.keyword(arg="entry_point", value=ast.JoinedStr() | ast.BinOp()):
                is_dynamic = True
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    guesses = {match[1] for text in texts if (match := _ENTRY_POINT.fullmatch(text))}
    folders = tuple(text for text in texts if os.path.isabs(text)) if b"sys.path" in source else ()
    return _Imports(frozenset(modules), frozenset(guesses), is_dynamic, folders)
