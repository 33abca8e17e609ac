"""The source files that some code is made of, found by reading its imports and without running them."""

import ast
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE = __name__.partition(".")[0]
# A file that the source names counts as part of it, if it is of a kind that weights come in.
WEIGHT_SUFFIXES = (
    *(".npy", ".npz", ".pt", ".pth", ".ckpt", ".h5", ".hdf5", ".keras", ".safetensors", ".onnx", ".pb"),
    *(".pkl", ".pickle", ".joblib", ".msgpack", ".bin"),
)
_DYNAMIC_IMPORTS = ("import_module", "__import__")


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]


def is_users_file(path: str | Path) -> bool:
    """Whether a file is outside Python itself and the installed libraries."""
    resolved = Path(path).resolve()
    return not any(resolved.is_relative_to(folder) for folder in _library_folders())


def is_users_module(module: object) -> bool:
    path, name = getattr(module, "__dict__", {}).get("__file__"), getattr(module, "__name__", "")
    return isinstance(path, str) and name.partition(".")[0] != PACKAGE and is_users_file(path)


def source_files(modules: dict[str, Path], names: set[str]) -> dict[str, Path]:
    """These modules and those named, all that they import, and the weights that they name, each under a label.

    Installed libraries are left out, other than delensbench and the packages of `modules`.
    """
    followed = {PACKAGE, *(name.partition(".")[0] for name in modules)}
    found: dict[str, Path] = {}
    queue = [*modules.items(), *(pair for name in names for pair in _module_files(name, followed))]
    while queue:
        label, path = queue.pop()
        if label in found:
            continue
        found[label] = path
        if path.suffix != ".py":
            continue
        package = label if path.name == "__init__.py" else label.rpartition(".")[0]
        for node in _nodes(path):
            for name in _imported_names(node, package):
                queue += _module_files(name, followed)
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                queue += [(f"{label}: {node.value}", file) for file in named_files(node.value, path.parent)]
    return found


def named_files(value: str, folder: Path) -> list[Path]:
    """The weights or script that a piece of text names, from `folder` or from the current one."""
    if not (value.endswith((*WEIGHT_SUFFIXES, ".py")) and len(value) < 256):
        return []
    # Its folder may be a separate piece of text, as in Path(__file__).parent / "weights" / "net.pt".
    candidates = [folder / value, Path(value), *sorted(child / value for child in folder.glob("*/"))]
    return [path for path in candidates if os.path.isfile(path)][:1]  # noqa: PTH113 (it never raises)


def _nodes(path: Path) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(path.read_bytes()))
    except (SyntaxError, ValueError):  # it will say so itself, if it is ever imported
        return iter(())


def _imported_names(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
        base = ".".join(filter(None, [*parents, node.module]))
        return [f"{base}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_DYNAMIC_IMPORTS):
        return [str(argument.value) for argument in node.args[:1] if isinstance(argument, ast.Constant)]
    return []


def _module_files(name: str, followed: set[str]) -> list[tuple[str, Path]]:
    """The files that importing `name` runs. Its last part may be a member of a module."""
    top, *parts = name.split(".")
    if not top.isidentifier() or top in sys.stdlib_module_names or top == "__main__":
        return []
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # made in memory
        return []
    if spec is None:
        return []
    files = [(top, Path(spec.origin))] if spec.has_location and spec.origin else []
    folders, label = list(map(Path, spec.submodule_search_locations or ())), top
    for part in parts:
        label += f".{part}"
        candidates = [path for folder in folders for path in (folder / part / "__init__.py", folder / f"{part}.py")]
        files += [(label, path) for path in candidates if path.is_file()][:1]
        folders = [folder / part for folder in folders]
    if top == PACKAGE and len(files) > 1:
        return files[1:]  # its own __init__ only lists the public names
    if top == PACKAGE:
        return sorted((str(path.relative_to(files[0][1].parent)), path) for path in files[0][1].parent.rglob("*.py"))
    return [(label, path) for label, path in files if top in followed or is_users_file(path)]
