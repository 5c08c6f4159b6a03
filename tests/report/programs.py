"""Runs the built programs, on models that the tests write."""

import os
import random
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(os.environ.get("BRAID_PROGRAMS", ROOT / "build/bin"))
ATTENTION = ROOT / "configs/attention.yaml"
ON_CPU = ["--device", "cpu", "--no-fuse", "--streams", "4", "--threads", "2"]

PLAIN_NAMES = [
    "</script><script>window.ran=1</script>",
    "<!--<script>",
    "<img src=x onerror='window.ran=1'>",
    '"]; extra -> node; a [label="',
    "ends with \\",
    "\\N \\G \\l &amp; &lt; {a|b}",
    '{"placeholder":true} ${x} $& {} %s',
    "__proto__",
    "größe 頭",
]
CONTROL_NAMES = [
    b"\x1b[2J\x1b]0;title\x07",
    b"two\nlines\r\x00",
    b"\xff\xfe not UTF-8",
    "\u009b31m \u202e \u2028 \uffff".encode(),
    b"long" * 10_000,
]
AWKWARD_NAMES = [name.encode() for name in PLAIN_NAMES] + CONTROL_NAMES


def launch(program, *arguments, status=0, **settings):
    done = subprocess.run([PROGRAMS / program, *arguments], capture_output=True, **settings)
    assert done.returncode == status, done.stderr
    return done


def explain(source, *arguments, **settings):
    return launch("braid", "explain", source, *ON_CPU, *arguments, **settings)


def write_program(folder, lines):
    path = folder / "model.braid"
    path.write_text("\n".join(["braid 1", "input x: float32[64, 64]", *lines, ""]))
    return path


def awkward_model(folder):
    """A chain in which instruction i, and the tensor that it writes, carry awkward name i."""
    lines, last = [], "x"
    for name in AWKWARD_NAMES:
        escaped = "".join(f"\\x{byte:02x}" for byte in name)
        lines.append(f'"{escaped}." = tanh({last}) name "{escaped}"')
        last = f'"{escaped}."'
    return write_program(folder, [*lines, f"output y = relu({last})"])


def layered_model(folder, layers=255, width=20):
    choose = random.Random(1)
    lines, before = [], ["x"] * width
    for layer in range(layers):
        role = "output " if layer == layers - 1 else ""
        for i in range(width):
            opcode = choose.choice(["add", "mul", "matmul"])
            other = choose.choice(before) if choose.random() < 0.3 else "x"
            lines.append(
                f'{role}t{layer}_{i} = {opcode}({before[i]}, {other}) name "layer{layer}/unit{i}"'
            )
        before = [f"t{layer}_{i}" for i in range(width)]
    return write_program(folder, lines)
