"""The simulator gives, bit for bit, what an H100 gave for the same probes."""

import json
import subprocess
import sys
from pathlib import Path

from harness import BUILD

HERE = Path(__file__).parent


def test_every_probe_matches_the_hardware():
    command = [sys.executable, HERE / "record.py", BUILD / "lib/libtile_cuda_sim.so"]
    simulated = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout)
    recorded = json.loads((HERE / "recorded.json").read_text())
    assert "H100" in recorded["device"]
    assert simulated["digests"] == recorded["digests"]
