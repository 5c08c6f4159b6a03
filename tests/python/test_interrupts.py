"""Ctrl-C, each case in a process of its own. Nothing is timed: the work would outlast the test."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import braid

PRELUDE = """
import os, signal, threading, time, numpy, braid

def press(number=signal.SIGINT):
    '''Sends the signal once the process has worked for a while.'''
    def wait(until):
        while time.process_time() < until:
            time.sleep(0.01)
        os.kill(os.getpid(), number)
    threading.Thread(target=wait, args=[time.process_time() + 0.4], daemon=True).start()

def interrupt(work):
    press()
    try:
        work()
    except KeyboardInterrupt:
        return
    raise AssertionError("the work ended by itself")

signal.signal(signal.SIGINT, signal.default_int_handler)
small, large = (numpy.eye(n, dtype="float32") for n in (2, 4096))
"""


@pytest.fixture
def run(run_python):
    return lambda script: run_python(PRELUDE + textwrap.dedent(script))


@pytest.fixture
def powers(write_onnx):
    """A chain of 2,000 products, for a matrix of any size."""
    steps = " ".join(f"p{i + 1} = MatMul(p{i}, p0)" for i in range(2000))
    return write_onnx(f"g (float[n, n] p0) => (float[n, n] p2000) {{ {steps} }}")


@pytest.fixture
def folded_powers(write_onnx):
    """The same of a constant, whose size is that of the input."""
    steps = " ".join(f"p{i + 1} = MatMul(p{i}, p0)" for i in range(2000))
    start = "s = Shape(x) p0 = ConstantOfShape(s)"
    return write_onnx(
        f"g (float[n, n] x) => (float[n, n] y) {{ {start} {steps} y = Add(x, p2000) }}"
    )


def test_folding_is_interrupted_and_the_model_still_works(run, folded_powers):
    run("""
        model = braid.compile("model.onnx", device="cpu")
        interrupt(lambda: model(large[:2048, :2048]))
        assert (model(small) == small).all()
    """)


def test_unrolling_is_interrupted(run, write_onnx):
    # Each turn's condition takes a large product to work out.
    write_onnx(
        """g (float[2, 2] x, int64 turns) => (float[2, 2] y) {
            go = Cast<to = 9>(turns)
            y, last = Loop(turns, go, x, w) <body = b (int64 i, bool c, a, p) => (bool d, b, q) {
                b = Relu(a)
                q = MatMul(p, w)
                top = ReduceMax<keepdims = 0>(q)
                d = Cast<to = 9>(top)
            }>
        }""",
        w=np.eye(1024, dtype=np.float32),
    )
    run("""
        model = braid.compile("model.onnx", device="cpu")
        interrupt(lambda: model(small, numpy.array(50_000)))
        assert (model(small, numpy.array(2)) == small).all()
    """)


@pytest.mark.parametrize("mode", ["serial", "threads", "graph"])
def test_a_long_run_is_interrupted_and_the_model_still_works(run, powers, mode):
    run(f"""
        model = braid.compile("model.onnx", device="cpu", mode="{mode}", threads=2)
        interrupt(lambda: model(large))
        assert (model(small) == small).all()
    """)


def test_a_handler_runs_in_the_middle_of_one_long_product(run, write_text):
    write_text("input x: int64[3000, 3000]", "output y = matmul(x, x)")
    run("""
        x = numpy.ones((3000, 3000), "int64")
        # With x, or the signal could come while the first call is still setting up.
        model = braid.compile("program.braid", (x,), device="cpu", instances=1)
        signal.signal(signal.SIGINT, lambda *_: model(x))
        press()
        try:
            model(x)
        except braid.RunError as error:
            assert "signal handler" in str(error)
        else:
            raise AssertionError("the handler ran after the call")
    """)


def test_a_handler_that_raises_nothing_lets_the_work_go_on(run, powers):
    run("""
        model, seen = braid.compile("model.onnx", device="cpu"), []
        def handle(*_):
            seen.append(model(small))  # Another plan of the same model.
            if len(seen) == 2:
                raise TimeoutError
            press(signal.SIGALRM)
        signal.signal(signal.SIGALRM, handle)
        press(signal.SIGALRM)
        try:
            model(large)
        except TimeoutError:
            assert len(seen) == 2
    """)


def test_the_wait_for_another_threads_compile_is_interrupted(run, folded_powers):
    run("""
        model, start = braid.compile("model.onnx", device="cpu"), time.process_time()
        threading.Thread(target=model, args=[large[:2048, :2048]], daemon=True).start()
        while time.process_time() < start + 0.5:
            time.sleep(0.01)
        assert (model(small) == small).all()  # Only a call of the same size waits.
        interrupt(lambda: model(large[:2048, :2048]))
        os._exit(0)
    """)


def test_ctrl_c_does_not_wait_for_a_daemon_threads_call(powers):
    script = """
        model = braid.compile("model.onnx", device="cpu")
        threading.Thread(target=model, args=[large], daemon=True).start()
        press()
        threading.Event().wait()
    """
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=powers.parent, capture_output=True, text=True, timeout=200)
    assert done.returncode == -signal.SIGINT
    assert done.stderr.endswith("KeyboardInterrupt\n")


def test_compiling_a_module_is_interrupted(run):
    output = run("""
        import torch
        class Powers(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.eye(6000))
            def forward(self, x):
                power = self.weight
                for _ in range(80):
                    power = power @ self.weight
                return x @ power
        real = braid._core.Model.sized
        braid._core.Model.sized = lambda *arguments: press() or real(*arguments)
        try:
            braid.compile(Powers().eval(), (torch.ones(1, 6000),))
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert output == "interrupted"


@pytest.mark.parametrize("command", [["run"], ["compile", "--output", "p.plan"], ["explain"]])
def test_the_command_line_ends_at_once(folded_powers, command):
    program = Path(braid._core.__file__).parents[2] / "bin/braid"
    words = [program, *command, folded_powers, "--dim", "n=2048", "--device", "cpu"]
    with subprocess.Popen(
        ["env", "--default-signal=INT", *words], cwd=folded_powers.parent
    ) as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(200) == -signal.SIGINT


@pytest.mark.parametrize("mode", ["auto", "threads", "serial"])
def test_a_loop_that_never_ends(run, write_onnx, device, mode):
    path = write_onnx("""
    g (float x) => (float y) {
        yes = Constant<value = bool {1}>()
        y = Loop(, yes, x) <body = b (int64 i, bool c, float v) => (bool more, float next) {
            one = Constant<value = float {1}>()
            next = Sqrt(v)
            more = Less(next, one)
            }>
    }""")
    run(f"""
        model = braid.compile({str(path)!r}, device={device!r}, mode={mode!r})
        assert model(numpy.float32(9)) == 3
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            model(numpy.float32(0))
        except KeyboardInterrupt:
            assert model(numpy.float32(16)) == 4
        else:
            raise AssertionError("the loop ended by itself")
    """)
