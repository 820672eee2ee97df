"""Ahead-of-time objects, in C programs that link only libtile_rt."""

import ctypes
import shutil
import subprocess

import pytest
from harness import ROOT, TARGETS, link_with_runtime, simulator_environment, tilecc

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

KERNELS = '''
@bench(M=64, N=128, T=f32)
def free(
    double: T[M, N], errno: T[N] | None = None, char: i8 = 0, by: f32 = 1, twice: const[bool] = True
) -> (T[M, N], i64[M]):
    """A comment that ends */ here, or here ??/
    #error or joins lines \\\\"""
    y = (double + char) * by * (2 if twice else 1)
    return (y if errno is None else y + errno), argmax(double, axis=1)
'''

PROGRAM = r"""
#include "ops.h"
#include <stdio.h>
#include <stdlib.h>

// Names that libtile_rt also uses.
int fail, report, host;

static void check(tile_status status) {
    if (status) exit((puts(tile_status_message(status)), 1));
}

static tile_tensor upload(const void *data, size_t bytes, tile_dtype dtype, int rank, int64_t *lengths) {
    tile_tensor tensor = tile_tensor_of(NULL, tile_device_of(DEVICE, 0), dtype, rank, lengths);
    check(tile_memory_allocate(tensor.device, bytes, &tensor.data));
    check(tile_memory_upload(tensor.device, tensor.data, data, bytes));
    return tensor;
}

static float x[40000], y[40000];
static int64_t places[400];

static void try_view(int64_t rows, int64_t columns, int64_t down, int64_t across, int skip, bool has_bias) {
    int64_t lengths[] = {rows, columns}, strides[] = {down, across};
    tile_tensor input = upload(x, sizeof x, TILE_F32, 2, lengths);
    tile_tensor bias = upload(x, sizeof x, TILE_F32, 1, lengths + 1);
    input.strides = strides;
    input.byte_offset = skip * sizeof(float);
    const tile_tensor *optional = has_bias ? &bias : NULL;
    tile_shape shapes[2];
    check(ops_free_shapes(&input, optional, -3, 0.5f, shapes));
    tile_tensor first = upload(x, sizeof y, shapes[0].dtype, shapes[0].rank, shapes[0].lengths);
    tile_tensor second = upload(x, sizeof places, shapes[1].dtype, shapes[1].rank, shapes[1].lengths);
    size_t bytes;
    void *workspace;
    check(ops_free_prepare(&input, optional, -3, 0.5f, &first, &second, &bytes));
    check(tile_memory_allocate(input.device, bytes, &workspace));
    check(ops_free_launch(&input, optional, -3, 0.5f, &first, &second, workspace, bytes, NULL));
    check(tile_memory_download(input.device, y, first.data, shapes[0].bytes));
    check(tile_memory_download(input.device, places, second.data, shapes[1].bytes));
    int wrong = 0;
    for (int m = 0; m < rows; m++) {
        wrong += places[m] != (across > 0 ? columns - 1 : 0);
        for (int n = 0; n < columns; n++)
            wrong += y[m * columns + n] != skip + m * down + n * across - 3 + (has_bias ? n : 0);
    }
    printf("%d wrong\n", wrong);

    bias.shape = lengths;
    tile_status status = ops_free_shapes(&input, &bias, 0, 0, shapes);
    if (has_bias && rows == 64) puts(tile_status_message(status));
    tile_status_free(status);
}

int main(void) {
    for (int i = 0; i < 40000; i++) x[i] = (float)i;
    try_view(64, 128, 128, 1, 0, true);
    try_view(3, 10000, 10000, 1, 0, false);
    try_view(7, 33, 35, 1, 1, false);
    try_view(9, 5, 1, -50, 300, true);
    try_view(0, 5, 5, 1, 0, true);
}
"""


def test_an_object_is_right_for_every_size_and_stride(target, on_target, write_tile, tmp_path):
    if target == "interp":
        assert (
            "no code is generated" in tilecc(write_tile(KERNELS), *on_target, status=1, cwd=tmp_path).stderr
        )
        return
    tilecc(write_tile(KERNELS), *on_target, "-o", tmp_path / "ops.o")
    (tmp_path / "main.c").write_text(PROGRAM)
    chip = TARGETS[target][1]
    device = (
        "CUDA" if chip.startswith(("sm_", "cuda")) else "HIP" if chip.startswith(("gfx", "hip")) else "CPU"
    )
    program = link_with_runtime(tmp_path, f"-DDEVICE=TILE_{device}", "main.c", "ops.o")
    environment = simulator_environment(target)
    output = subprocess.run([program], capture_output=True, text=True, env=environment, check=False).stdout
    assert output.count("0 wrong\n") == 5, output
    assert "axis 0 of `errno` must have length N = 128, not 64" in output


def test_a_softmax_program_is_small_and_takes_the_users_dlpack(tmp_path):
    tilecc(ROOT / "examples/tour/softmax.tile", "-k", "softmax", "-D", "T=f32", "-D", "N=2", cwd=tmp_path)
    (tmp_path / "main.cpp").write_text("""
        #if __has_include(<dlpack/dlpack.h>) && DLPACK_FIRST
        #include <dlpack/dlpack.h>
        #define Tensor DLTensor
        #else
        #define Tensor tile_tensor
        #endif
        #include "softmax.h"
        #if __has_include(<dlpack/dlpack.h>)
        #include <dlpack/dlpack.h>
        static_assert(sizeof(DLTensor) == sizeof(tile_tensor));
        static_assert(offsetof(DLTensor, shape) == offsetof(tile_tensor, shape));
        #endif
        #include <cstdio>
        int main() {
            float x[] = {1, 1, 1}, y[3];
            int64_t lengths[] = {1, 2};
            Tensor input = tile_tensor_of(x, tile_device_of(TILE_CPU, 0), TILE_F32, 2, lengths);
            Tensor output = input;
            output.data = y;
            if (softmax_softmax_launch(&input, &output, nullptr, 0, nullptr)) return 1;
            lengths[1] = 3;
            tile_status status = softmax_softmax_launch(&input, &output, nullptr, 0, nullptr);
            printf("%g %s", y[0], tile_status_message(status));
        }
    """)
    for first in (0, 1):
        program = link_with_runtime(
            tmp_path, f"-DDLPACK_FIRST={first}", "main.cpp", "softmax.o", compiler=("c++", "-std=c++17")
        )
        output = subprocess.run([program], capture_output=True, text=True, check=True).stdout
        assert output.startswith("0.5 ")
        assert "compiled only for N=2" in output
    assert program.stat().st_size < 200_000


def test_a_shared_library_stands_alone(write_tile, tmp_path):
    path = write_tile(
        "def ramp(n: int, step: f64) -> f64[n, 2 * n]:\n    return zeros((n, 2 * n), f64) + step\n"
    )
    tilecc(path, "--emit", "shared", "-o", tmp_path / "2 ramps.so")
    assert "k2_ramps_ramp_launch(" in (tmp_path / "2 ramps.h").read_text()
    assert (
        "libtile"
        not in subprocess.run(["ldd", tmp_path / "2 ramps.so"], capture_output=True, text=True).stdout
    )
    shape = (ctypes.c_int64 * 14)()
    shapes = ctypes.CDLL(tmp_path / "2 ramps.so").k2_ramps_ramp_shapes
    assert shapes(ctypes.c_int64(5), ctypes.c_double(1), shape) == 0
    assert (shape[1], shape[2], shape[13]) == (5, 10, 400)


@pytest.mark.parametrize("generality", [1, 2])
def test_the_general_variants_pass_the_checks(target, on_target, generality):
    if target in ("cpu", "sim_sm_90a", "cuda"):
        share = "--cases", 1, "--variants", generality
        tilecc(
            "test",
            ROOT / "tests/values",
            ROOT / "examples/tour",
            *on_target,
            *share,
            f"--set=generality={generality}",
        )
    else:
        pytest.skip("another target of its kind shares the passes")
