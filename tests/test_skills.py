"""The skills, their installer, and every Tile code block in the skills and the docs."""

import os
import re
import resource

import pytest
from harness import ROOT, relative_name, tilecc, tilecc_json

SKILLS = ["tile-cpu", "tile-cuda", "tile-kernels", "tile-optimize", "tile-rocm"]
FOLDERS = {
    "claude": (".claude/skills", ".claude/skills"),
    "codex": (".agents/skills", ".agents/skills"),
    "opencode": (".opencode/skills", ".config/opencode/skills"),
    "cursor": (".cursor/skills", ".cursor/skills"),
    "copilot": (".github/skills", ".copilot/skills"),
    "gemini": (".gemini/skills", ".gemini/skills"),
    "windsurf": (".windsurf/skills", ".codeium/windsurf/skills"),
}
ENTRY_POINT = re.compile(r"^def \w+\(\s*\w+: \w+\[", re.MULTILINE)


def code_blocks():
    pages = [*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("skills/**/*.md")]
    for page in sorted(pages):
        blocks = re.findall(r"^```(?:python|tile)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        for number, block in enumerate(blocks, 1):
            yield pytest.param(page, block, id=f"{relative_name(page)}-{number}")


def tile_sources(block):
    """The block itself, or the sources that a block of Python compiles."""
    if quoted := re.findall(r'tilecc\.compile\(\s*"""(.*?)"""', block, re.S):
        return quoted
    return [block] if ENTRY_POINT.search(block) else []


@pytest.mark.parametrize(("page", "block"), list(code_blocks()))
def test_code_block_compiles(page, block, write_tile):
    compile(block, str(page), "exec")
    for source in tile_sources(block):
        path = write_tile(source)
        if "@check" in source:
            tilecc("test", path, "--variants", 1, "--cases", 2)
        else:
            tilecc(path, "-D", "T=f32", "--emit", "asm")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    tilecc("skills", "add", "--dest", folder)
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("skill", SKILLS)
def test_skill_is_valid(installed, skill):
    validator = pytest.importorskip("skills_ref")
    assert validator.validate(installed / skill) == []


@pytest.mark.parametrize("skill", SKILLS)
def test_skill_is_short_and_names_files_that_it_has(installed, skill):
    text = (installed / skill / "SKILL.md").read_text("utf-8")
    assert len(text.splitlines()) < 500
    for link in re.findall(r"\]\(([^)#]+\.md)\)", text):
        assert link.count("/") == 1 and (installed / skill / link).is_file()
    for example in re.findall(r"`(?!examples/)(\w+/(?:\w+\.tile)?)`", text):
        assert (installed / "tile-kernels/examples" / example).exists()


def test_installed_examples_compile(installed):
    tilecc("check", installed / "tile-kernels/examples/normalization")


def test_list():
    listed = tilecc_json("skills", "list")["skills"]
    assert [each["name"] for each in listed] == SKILLS
    assert all("Use when" in each["description"] for each in listed)


@pytest.mark.parametrize("is_global", [False, True])
def test_each_assistant_has_its_folder(tmp_path, is_global):
    project, home = tmp_path / "project", tmp_path / "home"
    project.mkdir()
    flags = [f"--{name}" for name in FOLDERS] + ["--global"] * is_global
    tilecc("skills", "add", "--skill", "tile-cpu", *flags, cwd=project, env=os.environ | {"HOME": str(home)})
    base = home if is_global else project
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {
        base / places[is_global] / "tile-cpu/SKILL.md" for places in FOLDERS.values()
    }


def test_an_edited_skill_is_replaced_only_by_force(tmp_path):
    def states(*flags, status=0):
        document = tilecc_json("skills", "add", "--dest", tmp_path, *flags, status=status)
        return {each["name"]: each["state"] for each in document["skills"]}

    assert states("--skill", "tile-cpu") == {"tile-cpu": "installed"}
    assert states("--skill", "tile-cpu") == {"tile-cpu": "unchanged"}
    page = tmp_path / "tile-cpu/SKILL.md"
    original = page.read_bytes()
    page.write_text("mine")
    assert states(status=1) == dict.fromkeys(SKILLS, "installed") | {"tile-cpu": "kept"}
    assert page.read_text() == "mine"
    assert states("--force")["tile-cpu"] == "replaced"
    assert page.read_bytes() == original
    assert sorted(os.listdir(tmp_path)) == SKILLS


def test_a_failed_install_loses_nothing(tmp_path):
    (tmp_path / "tile-kernels").mkdir()
    (tmp_path / "tile-kernels/SKILL.md").write_text("mine")
    before = contents(tmp_path)
    done = tilecc(
        *["skills", "add", "--dest", tmp_path, "--skill", "tile-kernels", "--force"],
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12000, 12000)),
    )
    assert "cannot install" in done.stderr
    assert contents(tmp_path) == before and os.listdir(tmp_path) == ["tile-kernels"]


@pytest.mark.parametrize(
    "words", ["", "remove", "add", "add --global", "add --claude --skill nothing", "add --claude --budget 1"]
)
def test_wrong_command_line(tmp_path, words):
    tilecc("skills", *words.split(), status=2, cwd=tmp_path)
    assert not os.listdir(tmp_path)
