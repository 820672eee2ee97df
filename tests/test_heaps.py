"""Nothing that lasts points into a compilation's heap. See "Memory" in docs/internals/emission.md."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, run_unit, tile_files, tilecc

WATCHER = BUILD / "unit/libwatch_heaps.so"
CHIPS = ["avx512", "avx2", "amx", "sm_80", "sm_90a", "gfx942", "gfx1100"]

pytestmark = pytest.mark.skipif(not WATCHER.exists(), reason="only a checkout's static build can be watched")


def watched() -> dict[str, str]:
    return os.environ | {"LD_PRELOAD": str(WATCHER)}


def live_pointers(report: str) -> list[str]:
    """AMDGPU keeps three closures over its first subtarget, and calls each only as it is made."""
    assert "watch: chunk" in report
    symbols = subprocess.check_output(["nm", BUILD / "lib/libtile.so"], text=True)
    closures = re.findall(
        r"^(\w+) b _ZZN4llvm\w+(?:Bank|SplitParts|ChannelTable)Once$", symbols, re.MULTILINE
    )
    spent = {f"heap variable {int(address, 16):#x}" for address in closures}
    return sorted(set(re.findall(r"^watch: (.*)", report, re.MULTILINE)) - spent - {"chunk"})


def test_after_running_out_of_memory_and_on_threads() -> None:
    assert not live_pointers(run_unit("out_of_memory_test", "4", env=watched()).stderr)


@pytest.mark.parametrize("chip", CHIPS)
def test_after_compiling_examples(chip: str, tmp_path: Path, request: pytest.FixtureRequest) -> None:
    thorough = request.config.getoption("thorough")
    files = tile_files("examples", "tests/values") if thorough else [ROOT / "examples/tour/attention.tile"]
    options = ["-t", chip, "--emit", "asm", "-o", tmp_path / "code"]
    reports = [tilecc(file, *options, status=None, env=watched()).stderr for file in files]
    assert not live_pointers("".join(reports))
