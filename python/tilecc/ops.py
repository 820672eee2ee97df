"""The op library: each entry point under examples/, as an attribute that is loaded on first use.

>>> tilecc.ops.softmax(x)
"""

import functools
import re
from pathlib import Path

from tilecc._module import Kernel, Module, load

_PACKAGE = Path(__file__).resolve().parent
FOLDER = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent.parent / "examples"
_TEACHING_FOLDERS = {"fusion", "tour"}


@functools.cache
def _files_by_name() -> dict[str, list[Path]]:
    """The files that define each name. The families come before the teaching material."""
    files: dict[str, list[Path]] = {}
    for path in sorted(
        FOLDER.glob("*/*.tile"), key=lambda path: (path.parent.name in _TEACHING_FOLDERS, path)
    ):
        for name in re.findall(r"^def ([^\W_]\w*)\(\s*\w+:", path.read_text("utf-8"), re.MULTILINE):
            files.setdefault(name, []).append(path)
    return files


@functools.cache
def _module(path: Path) -> Module:
    return load(path, include_paths=sorted(folder for folder in FOLDER.iterdir() if folder.is_dir()))


def __getattr__(name: str) -> Kernel:
    for path in _files_by_name().get(name, []):
        for kernel in _module(path):
            if kernel.__name__ == name:
                globals()[name] = kernel
                return kernel
    raise AttributeError(f"the op library has no '{name}'; dir(tilecc.ops) lists what it has")


def __dir__() -> list[str]:
    return sorted(_files_by_name())
