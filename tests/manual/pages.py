"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    shown_output: str  # From a `text` block that follows at once.

    @property
    def place(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self):
        """From a first line such as `# mine.yaml`."""
        match = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.text)
        return match and match[1]

    @property
    def promised_output(self):
        return re.findall(r"(?:#|//) Prints (.+)", self.text)

    @property
    def needs_cuda(self):
        return "<braid/cuda/" in self.text

    @property
    def is_quoted(self):
        """From a program in apps/examples/, which the build compiles."""
        return any(self.text in file.read_text() for file in ROOT.glob("apps/examples/*"))

    @property
    def is_function_body(self):
        return self.language == "cpp" and not self.is_quoted and not self.file_name


def blocks_of(page):
    text = page.read_text()
    blocks = []
    for match in FENCED.finditer(text):
        line = text.count("\n", 0, match.start(2)) + 1
        following = FENCED.match(text, match.end() + len("\n\n"))
        output = following[2] if following and following[1] == "text" else ""
        blocks.append(Block(page, line, match[1], match[2], output))
    return blocks


def prose_of(page):
    return FENCED.sub("", page.read_text())
