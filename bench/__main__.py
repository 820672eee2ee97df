"""Runs the chosen rows, and prints ratios of each peer's time to ours: above 1 we are faster.

The rows run in a child process, so that one which hangs or breaks the device costs only itself.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

START_TIMEOUT = 180
Record = dict[str, Any]
PEERS_ON_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "filters", nargs="*", help="regular expressions; a row runs if one is found in its name"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default the GPU, if there is one")
    parser.add_argument("--avx2", action="store_true", help="hold our CPU kernels and their peers to AVX2")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument("--without", action="append", default=[], metavar="PEER", help="leave a peer out")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="as for tilecc")
    parser.add_argument(
        "--budget", type=float, help="seconds for each contestant; 0.03 on a GPU, 0.3 on a CPU"
    )
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each row")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    return parser.parse_args()


def work(options: argparse.Namespace, first: int, parent: Connection) -> None:
    """Sends the hardware and the rows' names, and then a record for each row from `first` on."""
    import torch

    from bench import harness

    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    settings = {name: int(value) for name, value in (each.split("=") for each in options.set)}
    budget = options.budget or (0.3 if device == "cpu" else 0.03)
    bench = harness.Bench(device, settings, options.without, budget, "avx2" if options.avx2 else None)
    threads = int(os.environ.setdefault("TILE_NUM_THREADS", str(torch.get_num_threads())))
    torch.set_num_threads(threads)
    wanted = re.compile("|".join(options.filters))
    rows = [row for row in harness.all_rows() if row.device == device and wanted.search(row.name)]
    hardware = torch.cuda.get_device_name() if bench.is_gpu and not options.list else f"{threads} CPU threads"
    parent.send((f"{hardware}, PyTorch {torch.__version__}", [row.name for row in rows]))
    for row in [] if options.list else rows[first:]:
        torch.manual_seed(0)
        try:
            made = row.make(bench, **row.sizes)
            parent.send(vars(harness.hold(bench, made) if isinstance(made, harness.Contest) else made))
            del made
        except Exception as error:
            cause = "".join(traceback.format_exception_only(error)).strip()[:2000]
            parent.send({"error": cause, "is_fatal": not bench.still_works()})


class Worker:
    def __init__(self, options: argparse.Namespace, first: int) -> None:
        self.pipe, far_end = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.Process(target=work, args=(options, first, far_end))
        self.process.start()
        far_end.close()
        try:
            self.hardware, self.names = self.receive(START_TIMEOUT)
        except (EOFError, TimeoutError):
            self.stop()
            sys.exit("error: the benchmarks could not start")

    def receive(self, timeout: float) -> Any:
        if not self.pipe.poll(timeout):
            raise TimeoutError
        return self.pipe.recv()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def records(options: argparse.Namespace, worker: Worker) -> Iterator[Record]:
    try:
        for index, name in enumerate(worker.names):
            if worker.pipe.closed:
                worker = Worker(options, index)
            started = time.monotonic()
            try:
                record = worker.receive(options.timeout)
            except (EOFError, TimeoutError) as error:
                worker.stop()
                hung = isinstance(error, TimeoutError)
                record = {"error": "timed out" if hung else f"died with status {worker.process.exitcode}"}
            if record.pop("is_fatal", False):
                worker.stop()
            yield {"name": name, **record, "wall_seconds": round(time.monotonic() - started, 2)}
    finally:
        worker.stop()


def ratios_of(record: Record) -> dict[str, float]:
    """Against the fastest peer first. A copy is a yardstick, not a peer."""
    seconds = dict(record["seconds"])
    ours = seconds.pop("tile")
    ratios = {peer: theirs / ours for peer, theirs in seconds.items()}
    peers = [ratio for peer, ratio in ratios.items() if peer != "copy"]
    return ({"fastest": min(peers)} if peers else {}) | ratios


def line_of(record: Record) -> str:
    if "error" in record:
        return f"{record['name']:<52} FAILED: {record['error']}"
    seconds = record["seconds"]["tile"]
    rate = ""
    if record["flops"]:
        flops = record["flops"] / seconds
        rate = f"{flops / 1e12:.1f} TFLOP/s" if flops > 1e13 else f"{flops / 1e9:.0f} GFLOP/s"
    elif record["bytes"]:
        rate = f"{record['bytes'] / seconds / 1e9:.1f} GB/s"
    ratios = "  ".join(f"{peer} {ratio:.2f}" for peer, ratio in record["ratios"].items())
    notes = "".join(f"\n    note: {note}" for note in record["notes"])
    return f"{record['name']:<52} {seconds * 1e6:>10.2f} us {rate:>14}   {ratios}{notes}"


def summaries(results: list[Record]) -> Iterator[str]:
    families: dict[str, dict[str, list[float]]] = {}
    for record in results:
        for peer, ratio in record.get("ratios", {}).items():
            families.setdefault(record["name"].split()[0], {}).setdefault(peer, []).append(ratio)
    for family, peers in families.items():
        means = [
            f"{peer} {statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})"
            for peer, ratios in peers.items()
            if len(ratios) > 1
        ]
        if means:
            yield f"{family:<24} {'  '.join(means)}"


def run(options: argparse.Namespace) -> int:
    load = os.getloadavg()[0]
    worker = Worker(options, 0)
    if options.list or not worker.names:
        worker.stop()
        print("\n".join(worker.names) or "error: no row matches")
        return not worker.names
    print(f"{worker.hardware}. Ratios are a peer's time over ours.", flush=True)
    if worker.hardware.split(",")[0].endswith("CPU threads") and load > 0.75:
        print(f"warning: the load average was {load:.1f} at the start, so these figures are noisy")
    results = []
    for record in records(options, worker):
        if "error" not in record:
            record["ratios"] = ratios_of(record)
        results.append(record)
        print(line_of(record), flush=True)
        if options.json:
            options.json.write_text(json.dumps({"hardware": worker.hardware, "rows": results}, indent=1))
    if lines := list(summaries(results)):
        print("\nGeometric means (and the lowest):", *lines, sep="\n")
    return any("error" in record for record in results)


def main() -> int:
    options = parse_arguments()
    for unfair in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(unfair, None)
    if options.avx2:
        options.device = "cpu"
        os.environ.update(PEERS_ON_AVX2)
    if "TILE_NUM_THREADS" in os.environ:  # NumPy must have as many threads as we do
        os.environ["OPENBLAS_NUM_THREADS"] = os.environ["TILE_NUM_THREADS"]
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # so that a cold compile includes the driver's
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILE_CACHE_DIR"] = cache
        return run(options)


if __name__ == "__main__":
    sys.exit(main())
