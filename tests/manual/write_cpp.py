"""Writes one program from the manual's C++ examples: write_cpp.py OUTPUT

Each becomes a function, which `manual_examples PAGE:LINE` calls.
"""

import json
import re
import sys
from pathlib import Path

from pages import PAGES, blocks_of

INCLUDE = re.compile(r"^#include .*", re.MULTILINE)


def guarded(block, code):
    return f"#ifdef BRAID_WITH_CUDA\n{code}\n#endif\n" if block.needs_cuda else f"{code}\n"


def entry(block):
    """With #line, the compiler's messages point into the page."""
    origin = f"#line {block.line} {json.dumps(str(block.page), ensure_ascii=False)}"
    return f'{{"{block.place}", [] {{\n{origin}\n{INCLUDE.sub("", block.text)}}}}},'


def program(blocks):
    includes = "".join(guarded(b, "\n".join(INCLUDE.findall(b.text))) for b in blocks)
    entries = "".join(guarded(b, entry(b)) for b in blocks)
    return f"""{includes}
#include <map>
#include <string>

int main(int, char** arguments) {{
  using namespace braid;
  const std::map<std::string, void (*)()> examples = {{
{entries}  }};
  examples.at(arguments[1])();
}}
"""


if __name__ == "__main__":
    examples = [b for page in PAGES for b in blocks_of(page) if b.is_function_body]
    Path(sys.argv[1]).write_text(program(examples))
