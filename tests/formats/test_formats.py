"""Files that releases wrote must open for good. Each folder here is one release's, and is never changed."""

import json
import shutil
import struct
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from harness import TARGETS, link_with_runtime, simulator_environment, target_options, tilecc, tilecc_json

import tilecc as tile

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/kernels.tile"))
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    return Path(shutil.copytree(HERE / request.param, tmp_path / "release"))


def tunings_in(release):
    lines = (release / "kernels.tuning").read_text().splitlines()[1:]
    return [line.split("\t") for line in lines if not line.startswith("#")]


def move_to_this_machine(path, recorded_device):
    target_options("avx2")
    here = tilecc_json("bench", path.with_name("helpers.tile"), "-t", "avx2", status=1)["hardware"]
    path.write_text(path.read_text().replace(recorded_device, here))


def test_every_tuning_still_finds_its_kernel(release):
    assert tunings_in(release)
    for kernel, _, target, _, _, constants, settings, _ in tunings_in(release):
        document = tilecc_json("explain", release / "kernels.tile", "-k", kernel, "-t", target)
        choice = " ".join(each for each in (constants, settings) if each != "-")
        if document["diagnostics"]:  # a later compiler may tile it another way
            assert f"without its tuning, {choice}: the tile sizes" in document["diagnostics"][0]["message"]
        else:
            assert document["kernels"][0]["tuning"] == choice


@pytest.mark.filterwarnings("error")
def test_the_library_opens_the_tuning_file_whole(release):
    device = next(fields[3] for fields in tunings_in(release) if fields[2] == "avx2")
    move_to_this_machine(release / "kernels.tuning", device)
    decay = tile.load(release / "kernels.tile", target="avx2").decay
    x = np.random.rand(200, 300).astype(np.float32)
    assert np.array_equal(decay(x, np.zeros(200, np.int32), 1, x[0]), x - x.max(axis=0) + x[0])


def test_a_log_is_reported_replayed_and_continued(release):
    log = release / "experiments.jsonl"
    records = [json.loads(line) for line in log.read_text().splitlines()]
    table = tilecc("bench", "--log", log, "--report", "md").stdout
    assert all(f"| {each['id']} |" in table and each["note"] in table for each in records)
    ElementTree.fromstring(tilecc("bench", "--log", log, "--report", "svg").stdout)

    move_to_this_machine(log, records[0]["device"])
    for record in records:
        [result] = tilecc_json("bench", "--log", log, "--replay", record["id"])["results"]
        assert result["checked"] and result["recorded_us"] == record["cases"][0]["median_us"]
    added = tilecc_json("bench", release / "kernels.tile", "-t", "avx2", "--log", log)["experiments"]
    kept = {each["name"]: each["id"] for each in records if each["verdict"] == "keep"}
    assert {each["name"]: each["parent"] for each in added} == kept


def run_objects(folder, target):
    chip = TARGETS[target][1]
    device = {"sm": "CUDA", "cu": "CUDA", "gf": "HIP"}.get(chip[:2], "CPU")
    sources = [f"-DDEVICE=TILE_{device}", "-O1", "-I.", HERE / "use_objects.c", "product.o", "decay.o"]
    program = link_with_runtime(folder, *sources)
    return subprocess.run([program], capture_output=True, text=True, env=simulator_environment(target)).stdout


@needs_cc
@pytest.mark.parametrize("name", ["avx2", "sim_sm_90a", "sim_gfx942"])
def test_objects_link_with_this_runtime_and_are_right(release, name):
    output = run_objects(release / target_options(name)[1], name)
    assert output.endswith("\n0 wrong\n") and "steps cannot be negative" in output, output


@needs_cc
def test_an_object_of_a_later_version_is_refused(release):
    path = release / "avx2/product.o"
    path.write_bytes(path.read_bytes().replace(b"plan" + struct.pack("I", 1), b"plan" + struct.pack("I", 99)))
    assert "this object has version 99" in run_objects(path.parent, "avx2")
