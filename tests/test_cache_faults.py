"""Whatever happens to the disk cache, results stay right."""

import os
import random
import resource
import subprocess
import sys
import time

import pytest
from harness import BUILD

SOURCE = """
from helper import step

def kernel(x: i32[N], k: const[int]) -> i32[N]:
    y = empty((N,), i32)
    for n in grid(tiles(N)):
        y[n] = step(x[n]) * k
    return y
"""
CALLER = """
import sys, numpy, tilecc
print(tilecc.load("kernel.tile").kernel(numpy.int32([1, 2, 3]), int(sys.argv[1])).tolist())
"""


class Workshop:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        variables = {"TILE_CACHE_DIR": str(self.cache), "PYTHONPATH": str(BUILD / "python")}
        self.options = {"cwd": folder, "env": os.environ | variables, "stdout": subprocess.PIPE, "text": True}
        (folder / "kernel.tile").write_text(SOURCE)
        self.set_step(1)

    def set_step(self, step):
        self.step = step
        (self.folder / "helper.tile").write_text(f"def step(x):\n    return x + {step}\n")

    def start(self, k, **options):
        return subprocess.Popen([sys.executable, "-B", "-c", CALLER, str(k)], **self.options, **options)

    def expected(self, k):
        return f"{[(x + self.step) * k for x in (1, 2, 3)]}\n"

    def check(self, k=1, **options):
        assert self.start(k, **options).communicate()[0] == self.expected(k)

    def files(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


def cut_writes_short():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


def test_sixteen_processes_on_a_cold_cache(shop):
    """Some are killed at any moment, and some can write only part of a file."""
    processes = [shop.start(1 + i % 2, preexec_fn=None if i % 5 else cut_writes_short) for i in range(16)]
    for doomed in processes[11:]:
        time.sleep(0.4)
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
    for place in chooser.sample(range(len(good)), 4):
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
    shop.check(preexec_fn=cut_writes_short)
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
