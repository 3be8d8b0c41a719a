"""The manual's examples run, its links lead somewhere, and its commands have the flags that it shows."""

import contextlib
import functools
import io
import pathlib
import re
import shlex
import subprocess
import sys

import pytest

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.presets.create import is_preset

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"\bworldmodel ([a-z]+ [^&#>\n']*)")
# What a page's Python takes for granted, from its shell blocks.
BEFORE = {"bundled-models.md": "record race unseen --frames 64 --processes 1"}


def blocks(page, language):
    return [code for its_language, code in FENCE.findall(page.read_text("utf-8")) if its_language == language]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def case(page, is_slow=False):
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=[pytest.mark.slow] * is_slow)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [shlex.split(line) for line in COMMAND.findall(lines)]


@functools.cache
def flags_of(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as stop:
        main([*words, "--help"])
    assert stop.value.code == 0
    return set(re.findall(r"--[\w.-]+", printed.getvalue()))


def compiles(page):
    return any(re.search(r"wm\.(load|create|train)\(", code) for code in blocks(page, "python"))


@pytest.mark.parametrize("page", [case(page, compiles(page)) for page in PAGES if blocks(page, "python")])
@pytest.mark.slow
def test_the_python_examples_run(page, tmp_path):
    """In a process of their own, since they may register things."""
    if page.name in BEFORE:
        subprocess.run([sys.executable, "-m", "worldmodel", *BEFORE[page.name].split()], cwd=tmp_path, check=True)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


def test_the_example_of_a_preset_file_opens(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks(ROOT / "docs/how-to/train.md", "toml")[0])
    preset = wm.preset(tmp_path / "mine.toml")
    assert preset.dynamics.layers == 3 and preset.data == str(tmp_path / "recordings/mine")


@pytest.mark.parametrize("page", [case(page) for page in PAGES])
def test_links_and_paths_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
    for path in re.findall(r"\b(?:benchmarks|examples|parallel)/[\w/]+\.\w+", page.read_text("utf-8")):
        assert (ROOT / path).exists(), path


def test_the_source_names_only_pages_that_exist():
    for folder in ("worldmodel", "parallel", "benchmarks", "examples"):
        for file in (ROOT / folder).rglob("*.py"):
            for path in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text("utf-8")):
                assert (ROOT / path).exists(), f"{file} names {path}"


@pytest.mark.parametrize("page", [case(page) for page in PAGES if commands(page)])
def test_commands_have_the_flags_that_are_shown(page):
    for command, subject, *rest in commands(page):
        # A preset's fields are flags, and --train brings those of training.
        known = flags_of(command, *[subject] * is_preset_name(subject), *{"--train"} & set(rest))
        assert {word for word in rest if word.startswith("--")} <= known, f"{command} {subject}"


def is_preset_name(word):
    return word == "auto" or (not word.endswith(".toml") and is_preset(word))


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES if page.name != "CHANGELOG.md")
    assert set(re.findall(r"\bwm\.(\w+)", manual)) == set(wm.__all__)
