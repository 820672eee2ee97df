"""Whatever happens to the disk cache, results stay right."""

import os
import random
import resource
import subprocess
import time

import numpy as np
import pytest
from harness import TILECC, tilecc

SOURCE = """
from helper import step

def kernel(x: i32[N], k: const[int]) -> i32[N]:
    y = empty((N,), i32)
    for n in grid(tiles(N)):
        y[n] = step(x[n]) * k
    return y
"""


class Workshop:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.options = {"cwd": folder, "env": os.environ | {"TILE_CACHE_DIR": str(self.cache)}}
        (folder / "kernel.tile").write_text(SOURCE)
        np.save(folder / "x.npy", np.int32([1, 2, 3]))
        self.set_step(1)

    def set_step(self, step):
        self.step = step
        (self.folder / "helper.tile").write_text(f"def step(x):\n    return x + {step}\n")

    def arguments(self, k):
        return ["run", "kernel.tile", "x=x.npy", f"k={k}"]

    def expected(self, k):
        return f"0: i32[3] = {[(x + self.step) * k for x in (1, 2, 3)]}\n"

    def check(self, k=1, **options):
        assert tilecc(*self.arguments(k), **self.options, **options).stdout == self.expected(k)

    def files(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


def test_sixteen_processes_on_a_cold_cache(shop):
    """Some are killed at any moment, and some can write only part of a file."""

    def start(i):
        def cut_writes_short():
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

        command = [TILECC, *shop.arguments(1 + i % 2)]
        prepare = cut_writes_short if i % 5 == 0 else None
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, preexec_fn=prepare, **shop.options
        )

    processes = [start(i) for i in range(16)]
    for doomed in processes[11:]:
        time.sleep(0.03)
        doomed.kill()
    printed = [process.communicate()[0] for process in processes]
    assert printed[:11] == [shop.expected(1 + i % 2) for i in range(11)]
    shop.check(1)
    shop.check(2)


def test_damaged_files(shop):
    shop.check(2)
    (other,) = shop.files()
    shop.check(1)
    (own,) = set(shop.files()) - {other}
    good, foreign, chooser = own.read_bytes(), other.read_bytes(), random.Random(0)
    damaged = [b"", good[:7], good[: len(good) // 2], good[:-1], good + b"\0", bytes(len(good)), foreign]
    damaged += [good[:cut] + foreign[cut:] for cut in (100, len(good) // 2, len(good) - 16)]
    for place in chooser.sample(range(len(good)), 10):
        damaged.append(good[:place] + bytes([good[place] ^ 1 << place % 8]) + good[place + 1 :])
    for contents in damaged:
        own.write_bytes(contents)
        shop.check(1)
    assert own.read_bytes() == good


def test_a_writer_that_died_before_its_rename(shop):
    shop.check()
    (path,) = shop.files()
    path.with_name(f"{path.name}.draft").write_bytes(path.read_bytes()[:300])
    path.unlink()
    shop.check()


def test_a_cache_that_cannot_be_written(shop):
    """A file stands where the folder should be, which stops even the superuser."""
    shop.cache.write_text("not a folder")
    shop.check()
    assert shop.cache.read_text() == "not a folder"


def test_a_full_cache(shop):
    shop.check(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)))
    assert not shop.files()
    shop.check()


def test_editing_an_imported_helper_recompiles(shop):
    """The edit keeps the file's size and time."""
    shop.check()
    helper = shop.folder / "helper.tile"
    before = helper.stat()
    shop.set_step(2)
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    shop.check()
    assert len(shop.files()) == 2
