"""The installed `braid` command. It lies outside the package, which takes long to import."""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Becomes the program, with the libraries of NVIDIA's Python packages on its search path."""
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or []
    folders = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    if path := os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")])):
        os.environ["LD_LIBRARY_PATH"] = path
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "braid/bin/braid", sys.argv)
