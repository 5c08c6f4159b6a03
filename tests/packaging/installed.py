"""Uses the installed package and command. Given their wheel, it checks what that bundles too."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata, resources
from pathlib import Path

import numpy as np

import braid

MODEL = Path(__file__).resolve().parents[2] / "configs/branches.braid"
COMMAND = Path(sysconfig.get_path("scripts")) / "braid"
PACKAGE = Path(braid.__file__).parent
DISTRIBUTION = metadata.distribution("braid-engine")
RUNTIMES = re.compile(r"(libc|libm|libstdc\+\+|libgcc_s|libdl|librt|libpthread|ld-linux.*)\.so")


def check_results(folder):
    x = np.ones((4, 8), "float32")
    y, runs = braid.compile(MODEL)(x)
    assert np.allclose(y.sum(axis=1), 1) and runs == 1
    np.save(folder / "x.npy", x)
    subprocess.run([COMMAND, "run", MODEL, "--input", "x=x.npy"], cwd=folder, check=True)
    assert np.array_equal(np.load(folder / "out/y.npy"), y)


def check_metadata():
    assert braid.__version__ == DISTRIBUTION.version
    assert all((resources.files(braid) / name).is_file() for name in ("py.typed", "_core.pyi"))
    backend = metadata.entry_points(group="torch_dynamo_backends")["braid"]
    assert backend.value == "braid._torch.backend:backend"
    assert (PACKAGE / "_torch/backend.py").is_file()


def check_command_is_the_program(folder):
    assert subprocess.run([COMMAND, "run", "absent.onnx"], capture_output=True).returncode == 2
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([COMMAND, "--help"], stdout=writer).returncode == -signal.SIGPIPE

    libraries = folder / "nvidia/cu13/lib"
    libraries.mkdir(parents=True)
    environment = os.environ | {"PYTHONPATH": str(folder), "LD_DEBUG": "libs"}
    done = subprocess.run([COMMAND, "info"], env=environment, capture_output=True, text=True)
    assert str(libraries) in done.stderr


def check_bundle(wheel):
    assert wheel.stat().st_size < 60e6 and "manylinux" in wheel.name
    bundle = PACKAGE.parent / "braid_engine.libs"
    for binary in (braid._core.__file__, PACKAGE / "bin/braid"):
        needs = re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", binary], text=True))
        others = [Path(path).resolve() for name, path in needs if not RUNTIMES.match(name)]
        assert others and {path.parent for path in others} == {bundle.resolve()}, others

    notices = re.findall(r"(\S+)\.txt$", DISTRIBUTION.read_text("licenses/NOTICE"), re.MULTILINE)
    for library in bundle.iterdir():
        assert any(library.name.startswith(f"{name}-") for name in notices), library
    for name in notices:
        text = DISTRIBUTION.read_text(f"licenses/{name}.txt")
        assert "copyright" in text.lower(), name
        for common in re.findall(r"common-licenses/[\w.-]*\w", text):
            assert DISTRIBUTION.read_text(f"licenses/{common}"), common


with tempfile.TemporaryDirectory() as scratch:
    check_results(Path(scratch))
    check_command_is_the_program(Path(scratch))
check_metadata()
for argument in sys.argv[1:]:
    check_bundle(Path(argument))
