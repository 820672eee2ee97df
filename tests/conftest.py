"""Options and fixtures for the whole suite. See docs/testing.md."""

import pytest
from harness import TARGETS, target_options


def pytest_addoption(parser):
    parser.addoption("--targets", default=",".join(TARGETS), help="the targets to test, with commas between")
    parser.addoption("--thorough", action="store_true", help="run every case of every @check")


def pytest_generate_tests(metafunc):
    """A test that takes `target` runs once for each."""
    if "target" not in metafunc.fixturenames:
        return
    chosen = metafunc.config.getoption("targets").split(",")
    if unknown := set(chosen) - set(TARGETS):
        raise pytest.UsageError(f"--targets takes {', '.join(TARGETS)}, not {', '.join(unknown)}")
    metafunc.parametrize("target", chosen)


@pytest.fixture
def on_target(target):
    """The `tilecc` options for each target in turn."""
    return target_options(target)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or writes the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def write_tile(tmp_path):
    def write(source, name="kernel.tile"):
        path = tmp_path / name
        path.write_text(source, encoding="utf-8")
        return path

    return write
