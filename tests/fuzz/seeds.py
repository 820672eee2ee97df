"""Writes a first corpus for each fuzz target under the folder that is given."""

import ast
import json
import sys
from pathlib import Path

import numpy as np
from differential.generate import generate
from harness import TESTS, tile_files
from safetensors.numpy import save_file


def small_sources():
    """Each definition alone, with the file's helpers and constants, since short inputs mutate best."""
    for path in tile_files("tests", "examples"):
        try:
            statements = ast.parse(path.read_bytes()).body
        except SyntaxError:
            continue
        shared = [each for each in statements if getattr(each, "name", "_")[0] == "_"]
        for each in statements:
            if each not in shared:
                for check in getattr(each, "decorator_list", []):
                    check.keywords = [keyword for keyword in check.keywords if keyword.arg != "against"]
                yield "\n".join(map(ast.unparse, [*shared, each]))
    yield from map(generate, range(200))


def main(corpus):
    for name in ("source", "tensor_file", "tuning_file", "cache_file", "experiment_log"):
        (corpus / name).mkdir(parents=True, exist_ok=True)
    for i, source in enumerate(small_sources()):
        (corpus / f"source/seed{i}").write_text(source, encoding="utf-8")
    for i, path in enumerate(sorted(TESTS.glob("formats/*/*.tuning"))):
        (corpus / f"tuning_file/seed{i}").write_bytes(path.read_bytes())
    for i, path in enumerate(sorted(TESTS.glob("formats/*/*.jsonl"))):
        experiments = [json.loads(line) | {"sources": None} for line in path.read_text().splitlines()]
        (corpus / f"experiment_log/seed{i}").write_text("\n".join(map(json.dumps, experiments[:2])))
    (corpus / "cache_file/whole").write_bytes(bytes(2))
    for i, dtype in enumerate(["?", "u1", ">i2", "<f4", ">f8"]):
        array = np.arange(6).reshape(2, 3).astype(dtype, order="CF"[i % 2])
        np.save(corpus / f"tensor_file/seed{i}.npy", array)
        save_file({"x": array.copy("C"), "y": array[0].copy()}, corpus / f"tensor_file/seed{i}.safetensors")


main(Path(sys.argv[1]))
