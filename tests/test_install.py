"""Installs into a temporary prefix and a fresh virtual environment, and uses both from elsewhere."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, ROOT

pytestmark = pytest.mark.skipif(BUILD == ROOT, reason="a bundle has no build to install")

SOFTMAX_OUTPUT = "0.0900 0.2447 0.6652\n0.3333 0.3333 0.3333\n"


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after it is installed."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_only_tile_symbols_are_exported(prefix):
    for library, options in (("libtile.so", "-D"), ("libtile_rt.a", "-g")):
        listing = run("nm", options, "--defined-only", "-j", prefix / "lib" / library)
        names = [name for name in listing.split() if not name.endswith(":")]
        assert "tile_status_free" in names
        assert [name for name in names if not name.startswith("tile_")] == []


def test_pkg_config_builds_the_first_program(prefix, tmp_path):
    flags = run("pkg-config", "--cflags", "--libs", "tile", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    run("cc", "-std=c11", ROOT / "examples/c/softmax.c", *flags.split(), "-o", tmp_path / "softmax")
    assert run(tmp_path / "softmax", cwd=tmp_path, LD_LIBRARY_PATH=str(prefix / "lib")) == SOFTMAX_OUTPUT


PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(User C)
find_package(Tile 0.1 REQUIRED)
add_executable(jit softmax.c)
target_link_libraries(jit PRIVATE Tile::tile)
add_executable(ahead ahead.c)
tile_add_kernels(ahead ops.tile DEFINES T=f32 INCLUDE_DIRECTORIES "more kernels")
"""

AHEAD = r"""
#include "ops.h"
#include <stdio.h>
int main(void) {
    float x = 2, y = 0;
    tile_tensor input = tile_tensor_of(&x, tile_device_of(TILE_CPU, 0), TILE_F32, 0, NULL), output = input;
    output.data = &y;
    return ops_apply_launch(&input, &output, NULL, 0, NULL) || !printf("%g", y);
}
"""


def test_a_cmake_project_recompiles_kernels_whose_imports_change(prefix, tmp_path):
    helper = tmp_path / "more kernels/helper.tile"
    helper.parent.mkdir()
    shutil.copy(ROOT / "examples/c/softmax.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "ahead.c").write_text(AHEAD)
    (tmp_path / "ops.tile").write_text(
        "from helper import f\ndef apply(x: T[()]) -> T[()]:\n    return f(x)\n"
    )
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    for factor in (3, 5):
        helper.write_text(f"def f(x):\n    return x * {factor}\n")
        run("cmake", "--build", "build", cwd=tmp_path)
        assert run(tmp_path / "build/ahead") == str(2 * factor)
    assert "no work to do" in run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/jit") == SOFTMAX_OUTPUT


def test_the_debian_package(tmp_path):
    if not shutil.which("dpkg-deb"):
        pytest.skip("this is not a Debian system")
    run("cpack", "-G", "DEB", "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd", "-B", tmp_path, cwd=BUILD)
    (package,) = tmp_path.glob("tile_*.deb")
    assert "libcjson1" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    run(
        tmp_path / "root/usr/bin/tilecc", "check", tmp_path / "root/usr/share/tile/examples/tour/softmax.tile"
    )


USE_THE_WHEEL = """
import array, tilecc
x, y = (memoryview(array.array("f", [0] * 4)).cast("B").cast("f", (1, 4)) for _ in range(2))
tilecc.ops.softmax(x, out=y)
print(y.tolist(), "LLVM" in open("/proc/self/maps").read(), tilecc.__file__)
"""


def test_the_wheel(tmp_path):
    """It uses the main build's compiler and launcher, so that ccache has every object already."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    compiler = dict(re.findall(r"^CMAKE_C_COMPILER(|_LAUNCHER):\w+=(.*)$", cache, re.MULTILINE))
    launcher = {"CC": compiler[""], "CMAKE_C_COMPILER_LAUNCHER": compiler.get("_LAUNCHER", "")}
    options = "--no-deps", "--no-build-isolation", "--config-settings", f"build-dir={BUILD}/wheel"
    run(sys.executable, "-m", "pip", "wheel", *options, "-w", tmp_path, ROOT, **launcher)
    (wheel,) = tmp_path.glob("tilecc-*-cp311-abi3-*.whl")
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--no-index", wheel)
    output = run(environment / "bin/python", "-c", USE_THE_WHEEL, cwd=tmp_path)
    assert output.startswith(f"[[0.25, 0.25, 0.25, 0.25]] False {environment}")
    shutil.copy(ROOT / "examples/tour/softmax.tile", tmp_path)
    run(environment / "bin/tilecc", "softmax.tile", "-k", "softmax", "--emit", "shared", cwd=tmp_path)
    assert (tmp_path / "softmax.so").exists()
