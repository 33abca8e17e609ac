"""A digest of what a method really is: its source, the user's modules that it imports, its weights and settings.

Files show what would be loaded next time. Objects in memory show what will run now, which is all that there is of
a function from a notebook. So both go in.
"""

import dataclasses
import dis
import hashlib
import itertools
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from delensbench.benchmark.method import Method
from delensbench.benchmark.source_files import (
    PACKAGE,
    WEIGHT_SUFFIXES,
    is_users_file,
    is_users_module,
    named_files,
    source_files,
)

_FOLDER_ENTRIES = 10_000  # looked at in a folder that a setting names
_DEEPEST = 50

# A method may fill a cache or count its calls. That does not make it another method.
_before_running: dict[str, str] = {}


def code_digest(method: Method) -> str:
    """Of the method without its settings."""
    digest = _Digest()
    digest.add(method.function)
    for path in method.files:
        digest.add_path(path)
    return digest.finish(dict(method.modules))


def settings_digest(method: Method) -> str:
    """A setting that names a file or a folder stands for what is in it."""
    digest = _Digest(texts_are_paths=True)
    digest.add(method.settings)
    return digest.finish({})


@contextmanager
def digests_while_running(method: Method) -> Iterator[tuple[str, str]]:
    """The two digests, which what the method does to its own variables inside the block will not change."""
    parts = (code_digest, settings_digest)
    found = [part(method) for part in parts]
    code, settings = (_before_running.get(digest, digest) for digest in found)
    try:
        yield code, settings
    finally:
        if not method.is_self_contained:
            _before_running.update(zip((part(method) for part in parts), (code, settings)))


class _Digest:
    def __init__(self, texts_are_paths: bool = False) -> None:
        self._hash = hashlib.sha256()
        self._texts_are_paths = texts_are_paths
        self._seen: dict[int, Any] = {}  # holding each object keeps its id from being used again
        self._modules: dict[str, Path] = {}
        self._imports: set[str] = set()

    def finish(self, modules: dict[str, Path]) -> str:
        for label, path in sorted(source_files(self._modules | modules, self._imports).items()):
            self._text(label)
            self.add_path(path)
        return self._hash.hexdigest()

    def _text(self, text: str) -> None:
        self._hash.update(text.encode(errors="backslashreplace") + b"\0")

    def add_path(self, path: Path) -> None:
        if path.is_dir():
            for file in sorted(itertools.islice(path.rglob("*"), _FOLDER_ENTRIES)):
                if file.suffix in (*WEIGHT_SUFFIXES, ".json") and file.is_file():
                    self._text(file.relative_to(path).as_posix())
                    self.add_path(file)
        elif path.suffix == ".py":
            self._hash.update(path.read_bytes().replace(b"\r\n", b"\n"))
        else:
            with path.open("rb") as stream:
                self._hash.update(hashlib.file_digest(stream, "sha256").digest())

    def add(self, value: Any, depth: int = 0) -> None:
        if isinstance(value, str | Path):
            self._add_text_or_path(str(value))
        elif value is None or isinstance(value, int | float | complex | bytes | np.generic | slice | range):
            self._text(repr(value))
        elif id(value) not in self._seen and depth < _DEEPEST:
            self._seen[id(value)] = value
            self._text(type(value).__name__)
            for part in self._parts(value):
                self.add(part, depth + 1)

    def _add_text_or_path(self, text: str) -> None:
        with suppress(OSError, ValueError):  # it is no path, or none that can be read
            if self._texts_are_paths and Path(text).is_file():
                return self.add_path(Path(text))
            if self._texts_are_paths and text and Path(text).is_dir():
                self.add_path(Path(text))
            for path in named_files(text, Path.cwd()):
                return self.add_path(path)
        return self._text(text)

    def _parts(self, value: Any) -> list[Any]:
        """What an object is made of, as far as that can change what a method returns."""
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, ModuleType):
            self._imports.add(value.__name__)
            return [value.__name__]
        if isinstance(value, type):
            members = vars(value) if self._is_users(value.__module__) else {}
            kept = {name: member for name, member in members.items() if callable(member) or name[0] != "_"}
            return [value.__qualname__, value.__bases__, kept]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, Mapping):
            return [part for key in sorted(value, key=str) for part in (key, value[key])]
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=str)
        return [type(value), *self._instance_parts(value)]

    def _instance_parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if hasattr(kind, "get_weights"):  # Keras
            return [value.get_weights()]
        if hasattr(kind, "state_dict"):  # PyTorch
            return [value.state_dict()]
        if hasattr(kind, "__array__"):
            array = np.asarray(value.detach().cpu().double() if hasattr(kind, "detach") else value)
            return [array.shape, array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()]
        if hasattr(value, "__wrapped__"):  # cached or compiled
            return [value.__wrapped__]
        if self._is_users(kind.__module__) or dataclasses.is_dataclass(value):
            return [getattr(value, "__dict__", None)]
        return []

    def _is_users(self, module: str | None) -> bool:
        # A notebook's module has no file, and one loaded from a path may not be listed.
        found = sys.modules.get(module or "")
        return module == "__main__" or found is None or is_users_module(found)

    def _function_parts(self, function: FunctionType) -> list[Any]:
        module, code = function.__module__ or "", function.__code__
        captured = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                captured.append(cell.cell_contents)
        is_ours = module.partition(".")[0] == PACKAGE
        if is_ours or not is_users_file(code.co_filename):
            # Either may wrap a function of the user's, as `patch_method` does.
            self._imports.add(module)
            wrapped = [part for part in captured if is_ours or callable(part)]
            return [module, function.__qualname__, wrapped, function.__defaults__ if is_ours else None]
        # The rest of a running script only says what to do with the method.
        if module != "__main__" and Path(code.co_filename).is_file():
            self._modules[module] = Path(code.co_filename)
        names = sorted(self._names_used(code))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        members = [
            {name: vars(imported)[name] for name in names if name in vars(imported)}
            for imported in (*used.values(), *captured)
            if isinstance(imported, ModuleType) and is_users_module(imported)
        ]
        used.pop("__file__", None)
        return [code, function.__defaults__, function.__kwdefaults__, captured, used, members]

    def _names_used(self, code: CodeType) -> set[str]:
        self._imports |= {step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"}
        names = set(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                names |= self._names_used(constant)
        return names
