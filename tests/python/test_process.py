"""Imports, threads, forks and exits, each in a process of its own."""

import subprocess

import numpy as np
import pytest

import braid


def test_importing_starts_no_thread_and_loads_no_library(run_python):
    run_python("""
        import os, re, sys, numpy
        state = lambda: (os.listdir("/proc/self/task"), set(open("/proc/self/maps").read().split()))
        threads, files = state()
        import braid
        assert state()[0] == threads
        assert not [f for f in state()[1] - files if re.search("libcu|libnv", f)]
        assert not {"torch", "onnx", "jax", "cupy"} & sys.modules.keys()
    """)


def test_the_extension_exports_one_symbol():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", braid._core.__file__])
    assert listing.decode().split()[2:] == ["PyInit__core"]


@pytest.mark.parametrize("is_first", [True, False])
def test_lives_with_onnx_torch_and_onnxruntime(run_python, write_onnx, device, is_first):
    graph = "g (float[1, 8, 9, 9] x) => (float[1, 8, 7, 7] y) { y = Conv(x, w) }"
    write_onnx(graph, w=np.ones((8, 8, 3, 3), np.float32))
    ours = f"import braid; assert (braid.compile('model.onnx', device='{device}')(x) == 72).all()"
    theirs = f"""
        import onnx, onnxruntime, torch
        onnx.checker.check_model("model.onnx")
        onnxruntime.set_default_logger_severity(4)
        assert (onnxruntime.InferenceSession("model.onnx").run(None, dict(x=x))[0] == 72).all()
        t = torch.from_numpy(x).to("{device}")
        assert (torch.conv2d(t, t.new_ones(8, 8, 3, 3)).round() == 72).all()"""
    run_python(f"""
        import numpy; x = numpy.ones((1, 8, 9, 9), "float32")
        {ours if is_first else ""}{theirs}
        {ours}
    """)


def test_torch_can_still_export_after_a_module_is_compiled(run_python):
    run_python("""
        import braid, torch, warnings
        warnings.filterwarnings("ignore", ".*LeafSpec")  # PyTorch's export sets off its own.
        layer, x = torch.nn.Linear(2, 3).eval(), torch.ones(1, 2)
        braid.compile(layer, x)(x)
        exported = torch.export.export(layer, (x,))
        resize = torch._decomp.get_decompositions([torch.ops.aten._upsample_nearest_exact1d])
        assert torch.equal(exported.run_decompositions(resize).module()(x), layer(x))
    """)


def test_an_idle_model_uses_no_cpu(run_python, write_onnx):
    graph = "g (float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, w) }"
    write_onnx(graph, w=np.ones((256, 256), np.float32))
    run_python("""
        import time, braid, numpy
        model = braid.compile("model.onnx", device="cpu", threads=2)
        assert (model(numpy.ones((256, 256), "float32")) == 256).all()
        time.sleep(0.5)
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.05
    """)


def test_use_after_fork_raises_but_a_fork_before_any_use_works(run_python, layer, device):
    output = run_python(f"""
        import os, sys, warnings, numpy, braid
        warnings.simplefilter("ignore", DeprecationWarning)
        x = numpy.ones((2, 4), "float32")
        def in_child(action):
            if os.fork() == 0:
                try:
                    print(action().shape)
                except braid.RunError as error:
                    print("spawn" in str(error))
                sys.exit()
            assert os.wait()[1] == 0
        make = lambda: braid.compile("model.onnx", device="{device}", mode="threads", threads=2)
        in_child(lambda: make()(x))
        model = make()
        model(x)
        for action in (lambda: model(x), lambda: model(x[:1]), make):
            in_child(action)
        print(model(x).shape)
    """)
    assert output.splitlines() == ["(2, 3)", "True", "True", "True", "(2, 3)"]


def test_exit_is_clean_while_a_daemon_thread_is_calling(run_python, layer, device):
    run_python(f"""
        import threading, numpy, braid
        model = braid.compile("model.onnx", device="{device}", mode="threads")
        model.cycle = model
        running = threading.Event()
        def work():
            while True:
                model(numpy.ones((4096, 4), "float32"))
                running.set()
        threading.Thread(target=work, daemon=True).start()
        running.wait()
    """)


def test_a_call_lets_other_threads_run(run_python, write_text):
    write_text("input x: float32[512, 512]", "output y = matmul(x, x)")
    # With no switching by time, the other thread can run only when a call gives up the lock.
    run_python("""
        import sys, threading, numpy, braid
        model, x = braid.compile("program.braid"), numpy.ones((512, 512), "float32")
        model(x)
        sys.setswitchinterval(1e4)
        gate, seen = threading.Lock(), []
        gate.acquire()
        threading.Thread(target=lambda: seen.append(gate.acquire())).start()
        gate.release()
        assert any(model(x) is not None and seen for _ in range(2000))
    """)


def test_auto_warns_only_of_a_gpu_that_it_should_have_been_able_to_use(run_python):
    script = """
        import os, warnings, braid
        from braid import _cuda_libraries
        os.environ["CUDA_VISIBLE_DEVICES"] = "{}"
        _cuda_libraries.has_driver, _cuda_libraries.preload = lambda: {}, lambda: None
        with warnings.catch_warnings(record=True) as caught:
            assert _cuda_libraries.open_device("cpu") == "cpu" and not caught
            assert _cuda_libraries.open_device("auto") == "cpu"
        print(*(warning.message for warning in caught))
    """
    said = run_python(script.format("999", True))
    assert said.startswith("Braid is using the CPU: ") and "\n" not in said
    assert run_python(script.format("", True)) == run_python(script.format("999", False)) == ""
