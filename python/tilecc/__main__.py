"""The `tilecc` command of an installed wheel."""

import os
import sys
from pathlib import Path

import tilecc


def main() -> None:
    package = Path(tilecc.__file__).parent
    # A build folder and a bundle keep the package under python/, beside bin/.
    prefix = package if (package / "bin").is_dir() else package.parent.parent
    os.execv(prefix / "bin/tilecc", ["tilecc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
