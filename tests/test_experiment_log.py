"""tilecc bench --log. Verdicts are forced by editing the baseline, so no test depends on a timing."""

import json
from xml.etree import ElementTree

import pytest
from harness import tilecc, tilecc_json

SOURCE = """
from helpers import twice

def formula(x: f32[N]) -> f32[N]:
    return 2 * x

@check(against=formula, N=[1, 37])
@bench(N=[100, 200])
def double(x: f32[N]) -> f32[N]:
    BLOCK = tune(16, 32)
    return twice(x)
"""
SLOW, FAST = 1e9, 1e-9


class Log:
    def __init__(self, write_tile):
        self.write_tile = write_tile
        self.path = write_tile("def twice(x):\n    return x + x\n", "helpers.tile").with_name("log.jsonl")

    def run(self, source=SOURCE, *options, status=0):
        document = tilecc_json("bench", self.write_tile(source), "--log", self.path, *options, status=status)
        return document["experiments"][0]

    def read(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def write(self, records):
        self.path.write_text("".join(json.dumps(each) + "\n" for each in records))

    def set_baseline(self, medians, spread=0):
        records = self.read()
        for case, median in zip(records[0]["cases"], medians, strict=True):
            case.update(median_us=median, spread_us=spread)
        self.write(records)


@pytest.fixture
def log(write_tile):
    log = Log(write_tile)
    log.run(SOURCE, "--note", "a <first> | try & more", "--set", "strict=1")
    return log


def test_the_first_experiment_is_the_baseline(log):
    [record] = log.read()
    assert (record["version"], record["id"], record["parent"], record["verdict"]) == (1, 1, None, "keep")
    assert record["check"] == "passed" and record["settings"] == ["strict=1"] and record["device"]
    assert [case["bindings"] for case in record["cases"]] == [{"N": 100}, {"N": 200}]
    assert [case["bytes"] for case in record["cases"]] == [800, 1600]
    assert [source["name"] for source in record["sources"]] == ["kernel.tile", "helpers.tile"]


@pytest.mark.parametrize(
    ("medians", "spread", "verdict"),
    [
        ((SLOW, SLOW), 0, "keep"),
        ((SLOW, FAST), 0, "revert"),
        ((SLOW, SLOW), 4 * SLOW, "inconclusive"),
        ((FAST, FAST), SLOW, "inconclusive"),
        ((4 * SLOW, FAST), SLOW, "inconclusive"),
    ],
)
def test_verdicts(log, medians, spread, verdict):
    log.set_baseline(medians, spread)
    record = log.run(SOURCE.replace("twice(x)", "x * 2"), "-D", "BLOCK=32")
    assert (record["id"], record["parent"], record["verdict"]) == (2, 1, verdict)
    assert log.run()["parent"] == (2 if verdict == "keep" else 1)


@pytest.mark.parametrize("body", ["3 * x", "missing(x)"])
def test_a_wrong_kernel_is_recorded_and_reverted(log, body):
    log.set_baseline((SLOW, SLOW))
    record = log.run(SOURCE.replace("twice(x)", body), status=1)
    assert (record["check"], record["verdict"], record["parent"], record["cases"]) == (
        "failed",
        "revert",
        1,
        [],
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [("2 * x", "x + x"), ("N=[1, 37]", "N=[1, 37], tol=0.5"), ("N=[1, 37]", "N=1"), ("200", "201")],
)
def test_a_changed_contract_starts_a_new_baseline(log, old, new):
    log.set_baseline((FAST, FAST))
    record = log.run(SOURCE.replace(old, new))
    assert record["parent"] is None and "new baseline" in record["reason"]


def test_replay_needs_only_the_log(log, tmp_path):
    for path in tmp_path.glob("*.tile"):
        path.unlink()
    results = tilecc_json("bench", "--log", log.path, "--replay", 1)["results"]
    assert [each["recorded_us"] for each in results] == [case["median_us"] for case in log.read()[0]["cases"]]
    tilecc("bench", "--log", log.path, "--replay", 1, "-o", tmp_path / "out")
    assert (tmp_path / "out/kernel.tile").read_text() == SOURCE and len(log.read()) == 1
    (tmp_path / "out/helpers.tile").write_text("mine")
    tilecc("bench", "--log", log.path, "--replay", 1, "-o", tmp_path / "out", status=1)
    assert (tmp_path / "out/helpers.tile").read_text() == "mine"
    assert "no experiment 2" in tilecc("bench", "--log", log.path, "--replay", 2, status=1).stderr


def test_replay_writes_only_inside_its_folder(log, tmp_path):
    records = log.read()
    records[0]["sources"][1]["name"] = "../outside.tile"
    log.write(records)
    tilecc("bench", "--log", log.path, "--replay", 1, "-o", tmp_path / "out", status=1)
    assert not (tmp_path / "outside.tile").exists()


def test_reports(log):
    log.run(SOURCE.replace("twice(x)", "x"), status=1)
    rows = tilecc("bench", "--log", log.path, "--report", "md").stdout.splitlines()
    assert len(rows) == 4 and r"a \<first> \| try \& more" in rows[2] and "| revert |" in rows[3]
    assert (
        "is an input" in tilecc("bench", "--log", log.path, "--report", "md", "-o", log.path, status=2).stderr
    )
    picture = ElementTree.fromstring(tilecc("bench", "--log", log.path, "--report", "svg").stdout)
    titles = [each.text for each in picture.iter("{http://www.w3.org/2000/svg}title")]
    assert titles.count("1: a <first> | try & more") == 3 and titles.count("2: ") == 1


@pytest.mark.parametrize(
    "text",
    [
        "notes\n",
        '{"version": 2, "id": 1}\n',
        '{"version": 1, "id": 1, "na',
        '{"version": 1, "id": 1, "cases": [{"median_us": null}]}\n',
    ],
)
def test_a_damaged_log_is_left_alone(write_tile, text):
    log = Log(write_tile)
    log.path.write_text(text)
    assert "line 1" in tilecc("bench", write_tile(SOURCE), "--log", log.path, status=1).stderr
    assert log.path.read_text() == text


@pytest.mark.parametrize(
    "words",
    ["a.tile --note x", "--log x", "--log x --report pdf", "a.tile --log x --replay 1", "a.tile -o x"],
)
def test_wrong_command_line(words, tmp_path):
    tilecc("bench", *words.split(), status=2, cwd=tmp_path)
