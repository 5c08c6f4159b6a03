"""What the manual points to is there, and so is each page that the code points to."""

import re
import subprocess
from pathlib import Path

import pytest
from pages import PAGES, ROOT, prose_of

FOLDERS = [file.parent.name for file in ROOT.glob("*/CMakeLists.txt")] + ["configs", "scripts"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def links_of(page):
    """Each as a file and an anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_links_resolve(page):
    for file, anchor in links_of(page):
        assert file.exists()
        assert not anchor or anchors_of(file).count(anchor) == 1, f"{file.name}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {file for file, _ in links_of(readme)}


@each_page
def test_paths_exist(page):
    """A header and its source may go by their common stem."""
    pattern = rf"(?:[`\s]|<braid/)((?:{'|'.join(FOLDERS)})/[\w./-]*[\w/])"
    paths = {path for path in re.findall(pattern, page.read_text()) if "NAME" not in path}
    assert not [p for p in paths if not (ROOT / p).exists() and not (ROOT / f"{p}.h").exists()]


def test_the_code_names_only_pages_that_exist():
    for file in filter(Path.is_file, (x for name in FOLDERS for x in (ROOT / name).rglob("*"))):
        for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(errors="replace")):
            assert (ROOT / page).exists(), file


def test_the_flags_are_those_of_the_program(build):
    def help_of(*command):
        return subprocess.check_output([build / "bin/braid", *command, "--help"], text=True)

    commands = re.findall(r"^  (\w+) ", help_of(), re.MULTILINE)
    offered = {flag for command in commands for flag in re.findall(r"--[\w-]+", help_of(command))}
    manual = "".join(page.read_text() for page in PAGES)
    assert offered - {"--output"} <= set(re.findall(r"--[\w-]+", manual))  # It is given as -o.
    assert set(re.findall(r"^\| `(--[\w-]+)", manual, re.MULTILINE)) <= offered
