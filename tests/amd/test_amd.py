"""The AMD target, beyond the @checks that test_programs.py runs in its simulator."""

import ctypes
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, errors_of, target_options, tilecc, tilecc_json, why_absent

CHIPS = ["gfx90a", "gfx942", "gfx1100"]
TOUR = ROOT / "examples/tour"
RESOURCES = r"(\d+) vector and \d+ scalar registers, (\d+) spilled; (\d+) bytes of LDS; occupancy of (\d+)"

DOUBLE = """
@check(N=300)
def double(x: f32[N]) -> f32[N]:
    y = empty((N,), f32)
    for n in grid(tiles(N, 512)):
        y[n] = 2 * x[n]
    return y
"""

PRODUCT = """
@check(M=[16, 70], N=48, K=[16, 200], T=[f32, tf32, f16, bf16, f8e4m3, f8e5m2])
def product(a: T[M, K], b: T[K, N]) -> f32[M, N]:
    return a @ b

@check(M=70, N=48, K=[16, 200], T=[i8, u8], U=[i8, u8])
def integer_product(a: T[M, K], b: U[N, K]) -> i32[M, N]:
    return a @ b.T
"""


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    ("file", "name"), [("matmul", "matmul"), ("attention", "flash_attention"), ("conv2d", "conv2d")]
)
def test_products_use_the_matrix_cores_and_spill_nothing(chip, file, name):
    explained = tilecc("explain", TOUR / f"{file}.tile", "-k", name, "-t", chip).stdout
    registers, spilled, shared_bytes, waves = map(int, re.search(RESOURCES, explained).groups())
    assert ("wmma" if chip == "gfx1100" else "mfma") in explained
    assert "one trip ahead" in explained
    assert (spilled, registers > 32, 0 < shared_bytes <= 65536, waves >= 1) == (0, True, True, True)


@pytest.mark.parametrize("chip", CHIPS)
def test_every_type_multiplies(chip, write_tile):
    target_options("sim_gfx942")
    tilecc("test", write_tile(PRODUCT), "-t", chip, "--simulate", "--variants", 1)


@pytest.mark.parametrize(
    ("chip", "dtype", "instruction"),
    [
        ("gfx90a", "f32", "v_mfma_f32_16x16x4f32"),
        ("gfx90a", "i8", "v_mfma_i32_16x16x16i8"),
        ("gfx942", "i8", "v_mfma_i32_16x16x32_i8"),
        ("gfx942", "f8e4m3", "v_mfma_f32_16x16x16_f16"),
        ("gfx1100", "i8", "v_wmma_i32_16x16x16_iu8"),
        ("gfx1100", "f16", "v_wmma_f32_16x16x16_f16"),
    ],
)
def test_a_type_gets_its_instruction(chip, dtype, instruction, write_tile):
    kernel = ["-k", "integer_product", "-D", "U=i8"] if dtype == "i8" else ["-k", "product"]
    sizes = ["-D", f"T={dtype}", "-D", "M=256", "-D", "N=256", "-D", "K=512"]
    assembly = tilecc(write_tile(PRODUCT), *kernel, *sizes, "-t", chip, "--emit", "asm").stdout
    assert instruction in assembly
    assert re.search("global_load_(dwordx4|b128)", assembly)


def hip_headers():
    """Debian has ROCm 5's, and Triton carries a later one's."""
    triton = importlib.util.find_spec("triton")
    return [Path("/usr/include"), *([Path(triton.origin).parent / "backends/amd/include"] if triton else [])]


@pytest.mark.parametrize("headers", hip_headers(), ids=lambda path: path.parent.name)
def test_the_symbol_table_matches_the_headers(headers):
    if not (headers / "hip/hip_runtime_api.h").exists() or not shutil.which("cc") or BUILD == ROOT:
        pytest.skip("this needs a checkout, a C compiler and the HIP headers")
    check = Path(__file__).with_name("hip_api_check.c")
    subprocess.run(["cc", "-fsyntax-only", "-I", ROOT / "src", "-I", headers, check], check=True)


def test_without_a_gpu_the_error_says_what_is_missing(write_tile):
    def message(**environment):
        document = tilecc_json(
            "test", write_tile(DOUBLE), "-t", "hip", status=1, env=os.environ | environment
        )
        return errors_of(document)[0]["message"]

    assert re.search("HIP runtime cannot be loaded.*absent.so", message(TILE_HIP_DRIVER="absent.so"))
    assert "lacks hip" in message(TILE_HIP_DRIVER="libm.so.6")
    if not why_absent("hip") or "cannot be loaded" in why_absent("hip"):
        pytest.skip("this needs the real HIP runtime, and no AMD GPU")
    assert "finds no AMD GPU" in message()


class StandIn:
    """The simulated runtime, with `double` compiled for `chip`."""

    def __init__(self, path, chip):
        target_options("sim_gfx942")
        tilecc(path, "-t", chip, "--set", "warps=2", "--emit", "bin", "-o", path.with_suffix(".co"))
        self.code = path.with_suffix(".co").read_bytes()
        self.arguments = tilecc(path, "-t", chip, "--emit", "asm").stdout.count(".value_kind")
        self.library = ctypes.CDLL(BUILD / "lib/libtile_hip_sim.so")
        self.library.hipGetErrorString.restype = ctypes.c_char_p
        self.module, self.function = ctypes.c_void_p(), ctypes.c_void_p()

    def call(self, name, *arguments):
        return self.library.hipGetErrorString(getattr(self.library, name)(*arguments)).decode()

    def load(self):
        return self.call("hipModuleLoadData", ctypes.byref(self.module), self.code)

    def launch(self, blocks=1, threads=128, shared_bytes=0, missing=0):
        self.call("hipModuleGetFunction", ctypes.byref(self.function), self.module, b"tile_double_0")
        block = (ctypes.c_uint64 * (self.arguments - missing))()
        size = ctypes.c_size_t(ctypes.sizeof(block))
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(block), 2, ctypes.addressof(size), 3)
        shape = (blocks, 1, 1, threads, 1, 1, shared_bytes)
        return self.call("hipModuleLaunchKernel", self.function, *shape, None, None, extra)


def test_the_stand_in_holds_a_launch_against_the_metadata(write_tile, monkeypatch):
    monkeypatch.delenv("TILE_SIM_HIP", raising=False)
    assert "is for amdgcn-amd-amdhsa--gfx90a" in StandIn(write_tile(DOUBLE), "gfx90a").load()
    hip = StandIn(write_tile(DOUBLE), "gfx942")
    assert hip.load() == "no error"
    assert "bytes of arguments" in hip.launch(missing=1)
    assert "allows 128 threads" in hip.launch(threads=192)
    assert "pass 64 KB" in hip.launch(shared_bytes=65537)
    assert "2^32 work-items" in hip.launch(blocks=2**25)


def test_linking_leaves_no_files_and_names_a_folder_it_cannot_use(write_tile, tmp_path):
    command = [write_tile(DOUBLE), "-t", "gfx1100", "--emit", "bin", "-o", tmp_path / "double.co"]
    folder = tmp_path / "temporary"
    environment = os.environ | {"TMPDIR": str(folder)}
    assert str(folder) in tilecc(*command, status=1, env=environment).stderr
    folder.mkdir()
    tilecc(*command, env=environment)
    assert not list(folder.iterdir())
