"""Single files that a command writes where its user says. None takes the place of a file of another kind."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from delensbench.errors import InputError
from delensbench.settings import read_limited
from delensbench.storage.folder import Folder, local_path

_MAX_OUTPUT_BYTES = 256 << 20


@dataclass(frozen=True)
class OutputFile:
    """A file that may replace nothing, an empty file, or earlier output of the same command."""

    path: str | Path
    is_earlier_output: Callable[[bytes], bool]  # of a file's content
    overwrite: bool = False  # the user's leave to replace any plain file

    def require_free(self) -> None:
        """Refuse a path that holds something else. Call it before the work, so that none is wasted."""
        path = local_path(self.path)
        if not path.exists():
            return
        if not path.is_file():
            raise InputError(f"{self.path} is not a plain file; choose another name")
        size = path.stat().st_size
        if self.overwrite or size == 0:
            return
        if size > _MAX_OUTPUT_BYTES or not self.is_earlier_output(read_limited(path, _MAX_OUTPUT_BYTES)):
            raise InputError(f"{self.path} exists and is not this command's; choose another name, or pass --overwrite")

    def write(self, content: bytes) -> None:
        """Put `content` there, whole or not at all."""
        self.require_free()
        path = local_path(self.path)
        Folder(path.parent).write(path.name, [content])
