"""Loading a user's method from a file or a module, apart from any other that this process has loaded."""

import importlib
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import cloudpickle

from delensbench.benchmark.method import Method
from delensbench.benchmark.source_files import is_users_module
from delensbench.errors import InputError, MethodError

_SCRIPT = "<method>"  # the module name of a file's functions


@contextmanager
def imported_method(reference: str) -> Iterator[Method]:
    """Load `module:function` or `file.py:function`, for use inside the block. This runs the user's code."""
    source, _, name = reference.rpartition(":")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"there is no file {source}")
    with _imports_from(Path(source).resolve().parent if is_file else Path.cwd()) as earlier:
        try:
            members = runpy.run_path(source, run_name=_SCRIPT) if is_file else vars(importlib.import_module(source))
        except (Exception, SystemExit) as error:
            raise MethodError(f"cannot load {source}: {type(error).__name__}: {error}") from error
        found = members.get(name)
        if not (callable(found) or isinstance(found, Method)):
            raise InputError(f"{source} has no function {name!r}")
        loaded = _users_modules_since(earlier)
        files = {label: module.__file__ for label, module in loaded.items()}
        files[_SCRIPT if is_file else source] = members.get("__file__")
        method = found if isinstance(found, Method) else Method(found, name)
        # A cluster's workers then run this code, and not a copy that they have or lack.
        for module in loaded.values():
            cloudpickle.register_pickle_by_value(module)
        try:
            yield replace(method, modules={label: Path(file).resolve() for label, file in files.items() if file})
        finally:
            for module in loaded.values():
                cloudpickle.unregister_pickle_by_value(module)


def _users_modules_since(earlier: set[str]) -> dict[str, ModuleType]:
    new = {name: module for name, module in sys.modules.copy().items() if name not in earlier}
    return {name: module for name, module in new.items() if is_users_module(module) and module.__name__ == name}


@contextmanager
def _imports_from(folder: Path) -> Iterator[set[str]]:
    """As when Python runs a script, its neighbours can be imported. Yields the modules that were there before."""
    path, wrote_bytecode = sys.path.copy(), sys.dont_write_bytecode
    importlib.invalidate_caches()
    hidden = {name: sys.modules.pop(name) for name in _namesakes(folder)}
    earlier = set(sys.modules)
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # cached bytecode misses an edit made within the same second
    try:
        yield earlier
    finally:
        for name in _users_modules_since(earlier):
            del sys.modules[name]
        sys.modules.update(hidden)
        sys.path[:], sys.dont_write_bytecode = path, wrote_bytecode


def _namesakes(folder: Path) -> list[str]:
    """The user's loaded modules that have the name of one in `folder`, but come from elsewhere."""
    loaded, found = sys.modules.copy(), []
    for top in {name for name in loaded if "." not in name} - {"__main__"}:
        spec = PathFinder.find_spec(top, [str(folder)])
        if spec and spec.origin and is_users_module(loaded[top]) and loaded[top].__file__ != spec.origin:
            found += [name for name in loaded if name.partition(".")[0] == top]
    return found
