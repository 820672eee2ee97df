"""From tests/: python -m differential --targets cpu,sim_sm_90a --first 0 --count 1000 --out /tmp/failures"""

import argparse
import collections
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .generate import KINDS, generate, options_of
from .runner import TARGETS, run, run_many, shrunk

GENERATED_AT_ONCE, BATCH = 500, 16


def read_options():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument(
        "--targets",
        default="cpu",
        help=f"any of {', '.join(TARGETS)}, with commas between; avx2/10 runs every tenth",
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no batch after this long")
    parser.add_argument("--kind", choices=KINDS)
    parser.add_argument("--large", action="store_true", help="tensors of millions of elements")
    parser.add_argument("--variants", type=int, default=1)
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


def shares_of(targets):
    """`cpu,avx2/10` is every seed on cpu, and every tenth on avx2."""
    return {name: int(step or 1) for name, _, step in (each.partition("/") for each in targets.split(","))}


def batches_of(seeds, options):
    """Sources by their seeds, a few at a time, with those that can share a process together."""
    sources = ((seed, generate(seed, options.kind, options.large)) for seed in seeds)
    ordered = sorted(sources, key=lambda each: options_of(each[1]))
    return [dict(ordered[first : first + BATCH]) for first in range(0, len(ordered), BATCH)]


def search(options, seeds):
    deadline = time.monotonic() + options.seconds
    kinds, counts = collections.Counter(), collections.Counter()

    def save(seed, source, failure):
        kinds[failure.target, failure.kind] += 1
        if kinds[failure.target, failure.kind] <= options.shrink:
            source, failure = shrunk(source, failure)
        options.out.mkdir(parents=True, exist_ok=True)
        path = options.out / f"{failure.target}_{seed}.tile"
        path.write_text(source + "".join(f"# {line}\n" for line in failure.message.splitlines()))
        print(f"{path}: {failure.kind}", flush=True)

    def try_batch(sources):
        ran = collections.Counter()
        if time.monotonic() > deadline:
            return ran
        for target, step in shares_of(options.targets).items():
            share = {seed: source for seed, source in sources.items() if seed % step == 0}
            for seed, failure in run_many(share, target, options.variants).items():
                save(seed, sources[seed], failure)
            ran[target] = len(share)
        return ran

    with ThreadPoolExecutor(options.jobs) as pool:
        for first in range(0, len(seeds), GENERATED_AT_ONCE):
            if time.monotonic() < deadline:
                batches = batches_of(seeds[first : first + GENERATED_AT_ONCE], options)
                counts += sum(pool.map(try_batch, batches), collections.Counter())
    for (target, kind), times in kinds.most_common():
        print(f"{times:6} on {target}: {kind}")
    print(*(f"{count} programs on {target}," for target, count in counts.items()), kinds.total(), "failures")
    return bool(kinds)


def main():
    options = read_options()
    seeds = range(options.first, options.first + options.count)
    if options.reduce:
        reduce_file(options.reduce, options.targets)
    elif options.show:
        print("\n".join(generate(seed, options.kind, options.large) for seed in seeds))
    else:
        sys.exit(search(options, seeds))


main()
