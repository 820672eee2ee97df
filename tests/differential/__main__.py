"""From tests/: python -m differential --targets cpu,sim_sm_90a --first 0 --count 1000 --out /tmp/failures"""

import argparse
import collections
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import TARGETS

from .generate import KINDS, generate
from .runner import run, shrunk


def read_options():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("--targets", default="cpu", help=f"any of {', '.join(TARGETS)}, with commas between")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument(
        "--seconds", type=float, default=float("inf"), help="start no program after this long"
    )
    parser.add_argument("--kind", choices=KINDS)
    parser.add_argument("--variants", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("failures"), help="where failing programs go")
    parser.add_argument("--shrink", type=int, default=1, help="how many failures of each kind to shrink")
    parser.add_argument("--reduce", type=Path, help="only shrink this failing file, and print it")
    parser.add_argument("--show", action="store_true", help="only print the programs")
    return parser.parse_args()


def reduce_file(path, target):
    source = path.read_text()
    failure = run(source, target)
    if not failure:
        sys.exit(f"{path} passes on {target}")
    small, failure = shrunk(source, failure)
    print(f"{small}# {failure.message}")


def search(options, seeds):
    deadline = time.monotonic() + options.seconds
    kinds = collections.Counter()

    def try_seed(seed):
        if time.monotonic() > deadline:
            return False
        for target in options.targets.split(","):
            source = generate(seed, options.kind)
            if not (failure := run(source, target, options.variants)):
                continue
            kinds[target, failure.kind] += 1
            if kinds[target, failure.kind] <= options.shrink:
                source, failure = shrunk(source, failure)
            options.out.mkdir(parents=True, exist_ok=True)
            path = options.out / f"{target}_{seed}.tile"
            path.write_text(source + "".join(f"# {line}\n" for line in failure.message.splitlines()))
            print(f"{path}: {failure.kind}", flush=True)
        return True

    with ThreadPoolExecutor(options.jobs) as pool:
        count = sum(pool.map(try_seed, seeds))
    for (target, kind), times in kinds.most_common():
        print(f"{times:6} on {target}: {kind}")
    print(f"{count} programs, {kinds.total()} failures")
    return bool(kinds)


def main():
    options = read_options()
    seeds = range(options.first, options.first + options.count)
    if options.reduce:
        reduce_file(options.reduce, options.targets)
    elif options.show:
        print("\n".join(generate(seed, options.kind) for seed in seeds))
    else:
        sys.exit(search(options, seeds))


main()
