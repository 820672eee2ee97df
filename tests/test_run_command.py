"""`tilecc run` and its tensor files."""

import io
import json
import resource
import struct

import ml_dtypes
import numpy as np
import pytest
from harness import tilecc, tilecc_json
from safetensors import deserialize
from safetensors.numpy import save_file

SOURCE = """
def same(x: T[A, B, C]) -> T[A, B, C]:
    return x

def scale(x: T[N], total: inout[f32[1]], factor: f32 = 2.0) -> (T[N], i64[N]):
    total[0] += sum(x)
    return x * factor, arange(N)

def halve(x: bf16[N]) -> f32[N]:
    return x / 2

def shout(x: f32[N]):
    for i in grid(1):
        print("x is", x[:], "of", N)
"""
CUBE = np.arange(24).reshape(2, 3, 4)


@pytest.fixture
def run(write_tile, tmp_path):
    path = write_tile(SOURCE)

    def call(kernel, *arguments, **options):
        return tilecc("run", path, "-k", kernel, *arguments, cwd=tmp_path, **options)

    return call


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", ">i8", "<u8", ">f2", "<f4", ">f8"]
)
@pytest.mark.parametrize(("order", "version"), [("C", (1, 0)), ("F", (2, 0)), ("F", (3, 0))])
def test_every_form_of_npy(run, tmp_path, dtype, order, version):
    array = CUBE.astype(dtype, order=order)
    (tmp_path / "with space.npy").write_bytes(npy_bytes(array, version))
    run("same", "x=with space.npy", "-t", "interp", "-o", "out")
    result = np.load(tmp_path / "out/0.npy")
    assert result.dtype == array.dtype.newbyteorder("<")
    np.testing.assert_array_equal(result, array)


def test_a_dimension_must_agree_with_the_tensors(run, tmp_path, on_target):
    np.save(tmp_path / "x.npy", np.int32(CUBE))
    refusal = run("same", "x=x.npy", "-D", "A=2", "-D", "B=7", "-o", "out", *on_target, status=1).stderr
    assert "-D gives B=7, but the arguments give B=3" in refusal
    assert not (tmp_path / "out").exists()
    run("same", "x=x.npy", "-D", "A=2", "-D", "B=3", "-o", "out", *on_target)
    np.testing.assert_array_equal(np.load(tmp_path / "out/0.npy"), CUBE)


def test_results_and_inouts_go_to_a_folder(run, tmp_path, on_target):
    np.save(tmp_path / "x.npy", np.float32([1, 2, 257]))
    np.save(tmp_path / "total.npy", np.float32([10]))
    run("scale", "x=x.npy", "total=total.npy", "factor=0.5", "-D", "T=bf16", "-o", "out", *on_target)
    files = {path.name: np.load(path) for path in (tmp_path / "out").iterdir()}
    assert {name: (str(array.dtype), array.tolist()) for name, array in files.items()} == {
        "0.npy": ("float32", [0.5, 1, 128]),
        "1.npy": ("int64", [0, 1, 2]),
        "total.npy": ("float32", [269]),
    }
    assert np.load(tmp_path / "total.npy").tolist() == [10]


def test_safetensors_keep_their_types(run, tmp_path):
    x = np.array([1, -2, 3], ml_dtypes.bfloat16)
    save_file({"layer:0.x": x, "total": np.float32([1])}, tmp_path / "in.safetensors", {"note": "text"})
    run("scale", "x=in.safetensors:layer:0.x", "total=in.safetensors", "-o", "out.safetensors")
    saved = dict(deserialize((tmp_path / "out.safetensors").read_bytes()))
    assert {name: entry["dtype"] for name, entry in saved.items()} == {
        "0": "BF16",
        "1": "I64",
        "total": "F32",
    }
    assert np.frombuffer(saved["0"]["data"], ml_dtypes.bfloat16).tolist() == [2, -4, 6]
    assert np.frombuffer(saved["total"]["data"], np.float32).tolist() == [3]


def test_results_are_printed(run, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([1, np.inf, 2.0**-20]))
    assert run("halve", "x=x.npy").stdout == "0: f32[3] = [0.5, inf, 4.7683716e-07]\n"
    assert json.loads(run("halve", "x=x.npy", "--json").stdout)["results"] == [
        {"name": "0", "dtype": "f32", "shape": [3], "values": [0.5, "inf", 4.7683716e-07]}
    ]


def test_print_in_a_kernel(run, tmp_path, on_target):
    np.save(tmp_path / "x.npy", np.float32([0.1, -2]))
    assert run("shout", "x=x.npy", *on_target).stdout == "x is [0.1, -2.0] of 2\n"


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


GOOD = npy_bytes(CUBE)
ENTRY = {"dtype": "F32", "shape": [1, 1, 2], "data_offsets": [0, 8]}
BAD_FILES = [
    ("x.npy", b"", "empty"),
    ("x.npy", b"1,2,3\n4,5,6\n", "not a .npy file"),
    ("x.npy", b"PK\x03\x04" + bytes(40), ".npz"),
    ("x.npy", GOOD[:40], "cut off"),
    ("x.npy", GOOD[:-1], "cut off"),
    ("x.npy", GOOD + GOOD, "more bytes follow"),
    ("x.npy", GOOD[:6] + b"\x04" + GOOD[7:], "version 4"),
    ("x.npy", GOOD.replace(b"(2, 3", b"(-2,3"), "malformed"),
    ("x.npy", npy_bytes(CUBE.astype(np.complex64)), "complex"),
    ("x.npy", npy_bytes(CUBE.astype(object)), "pickled"),
    ("x.npy", npy_bytes(np.zeros(2, "i4,f4")), "records"),
    ("x.npy", npy_bytes(np.zeros((1,) * 13)), "over 12 axes"),
    ("x.safetensors", GOOD, "not a safetensors file"),
    ("x.safetensors", safetensors_bytes({"x": ENTRY}, bytes(7)), "cut off"),
    ("x.safetensors", safetensors_bytes({"x": ENTRY | {"shape": [3]}}, bytes(8)), "do not fit"),
    ("x.safetensors", safetensors_bytes({"x": ENTRY | {"dtype": "C64"}}, bytes(8)), "C64"),
    ("x.safetensors", safetensors_bytes({"a": ENTRY, "b": ENTRY}, bytes(8)), "a, b"),
]


@pytest.mark.parametrize(("name", "contents", "cause"), BAD_FILES, ids=[each[2] for each in BAD_FILES])
def test_a_bad_file_gets_its_cause(run, tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    message = run("same", f"x={name}", status=1).stderr
    assert name in message
    assert cause in message


@pytest.mark.parametrize("name", ["interp", "cpu"])
@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["x=absent.npy", "total=one.npy"], 1, "No such file"),
        (["x=one.npy"], 1, "total"),
        (["x=one.npy", "total=two.npy"], 1, "total"),
        (["x=one.npy", "total=wide.npy"], 1, "f64"),
        (["x=one.npy", "total=one.npy", "factor=big"], 1, "factor"),
        (["x=one.npy", "total=one.npy", "y=1"], 1, "no parameter `y`"),
        (["one.npy"], 2, "PARAM=VALUE"),
        (["x=one.npy", "total=one.npy", "-o", "all.npy"], 2, "holds one tensor"),
    ],
)
def test_a_wrong_argument_is_named(run, tmp_path, name, arguments, status, cause):
    np.save(tmp_path / "one.npy", np.ones(1, np.float32))
    np.save(tmp_path / "two.npy", np.ones(2, np.float32))
    np.save(tmp_path / "wide.npy", np.ones(1))
    errors = json.loads(run("scale", *arguments, "-t", name, "--json", status=status).stdout)["diagnostics"]
    assert cause in errors[0]["message"]


def test_several_entry_points_need_a_choice(write_tile):
    assert "same, scale" in tilecc_json("run", write_tile(SOURCE), status=2)["diagnostics"][0]["message"]


def test_a_failed_write_keeps_the_earlier_results(run, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(1000, np.float32))
    np.save(tmp_path / "total.npy", np.zeros(1, np.float32))
    arguments = ["x=x.npy", "total=total.npy", "-t", "interp", "-o", "out"]
    run("scale", *arguments)
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def allow_only_the_first_result():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    assert (
        "cannot write"
        in run("scale", "factor=3", *arguments, status=1, preexec_fn=allow_only_the_first_result).stderr
    )
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
