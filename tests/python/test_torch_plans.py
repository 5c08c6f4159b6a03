"""How long plans live, what `save` keeps of them, and what other threads see of tracing."""

import contextlib
import gc
import os
import random
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from modules import Net, backend, check_calls, either_route, frozen_backend, snapshot
from torch import nn
from torch.testing import assert_close

import braid

pytestmark = pytest.mark.usefixtures("fresh_torch")


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("route", [snapshot, frozen_backend])
def test_the_plans_of_several_shapes_share_their_weights(route, live_plans):
    """A batch of 1, one of 2 and the rest are three traces, and a transposed input is a fourth."""
    module = nn.Linear(4096, 3072).eval()
    fast = route(module, torch.ones(1, 4096))
    fast(torch.ones(1, 4096))
    fast(torch.ones(2, 4096))
    before = resident_bytes()
    for batch in range(3, 14):
        fast(torch.ones(batch, 4096))
    fast(torch.ones(4096, 5).t())
    assert live_plans() >= 14
    assert resident_bytes() - before < 0.9 * module.weight.nbytes


@pytest.mark.parametrize("route", [snapshot, frozen_backend])
def test_the_cache_is_bounded_by_bytes_and_frees_its_plans_at_once(route, device, live_plans):
    module = nn.Linear(3, 2).to(device).requires_grad_(False)
    inputs = [torch.randn(batch, 3, device=device) for batch in range(2, 12)]
    fast = route(module, inputs[0], plan_cache=1)
    for x in inputs * 2:
        assert_close(fast(x), module(x))
    assert 0 < live_plans() <= 2
    del fast
    torch.compiler.reset()
    assert live_plans() == 0


def test_a_new_trace_sees_a_weight_that_has_changed_behind_pytorchs_back():
    module, x = nn.Linear(64, 64).requires_grad_(False), torch.ones(2, 64)
    earlier = frozen_backend(module)
    earlier(x)
    module.weight.data += 1
    assert_close(frozen_backend(lambda x: module(x))(x), module(x))


def test_a_fallback_that_is_forbidden_stays_forbidden():
    for step in (lambda _, x: x.i0(), lambda _, x: print(x)):
        fast = snapshot(
            Net(lambda _, x, step=step: x + 1 if x.dim() else step(_, x)), torch.ones(2)
        )
        for _ in range(2):
            with pytest.raises(braid.FallbackWarning):
                fast(torch.ones(()))


def test_a_snapshot_keeps_neither_its_source_nor_its_inputs_nor_its_copy():
    module, x = nn.Linear(3, 2), torch.ones(3)
    fast = snapshot(module, x)
    fast(x)
    given, own = [weakref.ref(module.weight), weakref.ref(x)], weakref.ref(fast._copy.module.weight)
    del module, x
    assert [each() for each in given] == [None, None]
    del fast
    gc.collect()
    assert own() is None


def test_save_keeps_every_shape(device, tmp_path):
    module = nn.Linear(3, 2).to(device)
    inputs = [torch.randn(batch, 3, device=device) for batch in range(1, 11)]
    fast = snapshot(module, inputs[0])
    expected = [fast(x) for x in inputs]
    fast.save(tmp_path / "model.plan")
    again = braid.compile(tmp_path / "model.plan", device=device)
    assert_close([again(x) for x in inputs], expected, atol=0, rtol=0)


def test_a_saved_plan_names_an_open_size_by_its_argument_and_axis(tmp_path):
    fast = snapshot(nn.Linear(3, 2), torch.ones(8, 3))
    fast(torch.ones(4, 3))
    fast.save(tmp_path / "model.plan")
    again = braid.compile(tmp_path / "model.plan", device="cpu")
    assert again.inputs[0].shape == ("input:0", 3)
    listed = r"\(input float32\[8, 3\]\) or \(input float32\[4, 3\]\)"
    with pytest.raises(braid.InputError, match=listed):
        again(torch.ones(5, 3))


def test_save_refuses_plans_that_a_file_could_not_tell_apart(tmp_path):
    fast = snapshot(Net(lambda _, x, k: x * k), torch.ones(2), 2)
    fast(torch.ones(2), 3)
    with pytest.raises(braid.InputError, match="same inputs"):
        fast.save(tmp_path / "model.plan")
    assert not list(tmp_path.iterdir())


def test_a_snapshot_has_fixed_sizes_whatever_dynamos_settings():
    with torch._dynamo.config.patch(assume_static_by_default=False):
        check_calls(
            Net(lambda _, x: (x.view(len(x), -1) / x.shape[1], len(x))), torch.ones(2, 3, 4)
        )


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


@either_route
def test_other_threads_are_served_while_one_traces(route, frequent_switches):
    x = torch.ones(64, 64)
    plain = Net(lambda self, x: self.layer(x @ x).softmax(0), layer=nn.Linear(64, 64))
    served = [backend(plain), snapshot(plain, x), plain]
    expected = [each(x) for each in served]
    traced = route(nn.Sequential(nn.Linear(64, 4), nn.Linear(4, 4)), x)

    def serve(tracing, function, result):
        while not tracing.done():
            assert torch.equal(function(x), result)
            time.sleep(1e-3)

    for batch in range(2, 8):
        with ThreadPoolExecutor(4) as pool:
            tracing = pool.submit(traced, torch.ones(batch, 64))
            list(pool.map(serve, [tracing] * 3, served, expected))
        assert tracing.result().shape == (batch, 4)


def test_tracing_does_not_rewind_another_threads_random_numbers():
    fast, drawn = snapshot(nn.Linear(4, 4), torch.ones(4)), []
    with ThreadPoolExecutor(1) as pool:
        tracing = pool.submit(fast, torch.ones(2, 4))
        while not tracing.done():
            drawn += torch.rand((), dtype=torch.float64).item(), random.random()
            time.sleep(1e-3)
    drawn += torch.rand((), dtype=torch.float64).item(), random.random()
    assert tracing.result().shape == (2, 4)
    assert len(set(drawn)) == len(drawn)


def test_the_failure_of_a_last_call_is_printed(cuda, run_python):
    printed = run_python("""
        import sys, braid, torch
        sys.stderr = sys.stdout
        table = torch.nn.Embedding(3, 2).cuda().requires_grad_(False)
        i = torch.tensor([1], device="cuda")
        snapshot = braid.compile(table, i)
        snapshot.save("table.plan")
        opened = braid.compile("table.plan", device="cuda")
        follower = torch.compile(table, backend="braid")
        snapshot(i + 4), opened(i + 5), follower(i + 6)
        del snapshot
        print("EXIT")
    """)
    before, _, after = printed.partition("EXIT")
    assert "index 5" in before
    assert "index 6" in after
    assert "index 7" in after


def test_save_does_not_compile_a_call_again_under_other_settings(tmp_path):
    fast = snapshot(Net(lambda _, x: x / 2), torch.arange(6).view(2, 3).t())
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.raises(braid.InputError, match="default type"):
            fast.save(tmp_path / "model.plan")
    finally:
        torch.set_default_dtype(torch.float32)
    assert not list(tmp_path.iterdir())


def test_a_call_does_not_fetch_the_constants_that_its_plan_holds(monkeypatch):
    x = torch.ones(2)
    fast = snapshot(Net(lambda _, x: x + torch.tensor([1.0, 2.0])), x)
    monkeypatch.delattr(nn.Module, "__getattr__")
    assert fast(x).tolist() == [2, 3]


def refuse_matrices(self, rows):
    if rows.dim() == 2:
        raise ValueError("too many axes")
    return self.table(rows) + torch.ones(2, 3)


@pytest.mark.parametrize("route", ["snapshot", "backend", "file"])
@pytest.mark.parametrize("wrong", [[0, 9], [0, 1, 2], [[0, 1]]], ids=["index", "size", "raise"])
def test_plans_are_freed_at_once_after_a_call_that_raised(
    route, wrong, live_plans, tmp_path, monkeypatch
):
    # PyTorch logs the error, and pytest would keep that record with its traceback.
    monkeypatch.setattr(torch._subclasses.fake_tensor.log, "disabled", True)

    def serve():
        module, rows = Net(refuse_matrices, table=nn.Embedding(4, 3)), torch.arange(2)
        fast = (backend if route == "backend" else snapshot)(module, rows)
        if route == "file":
            fast.save(tmp_path / "model.plan")
            fast = braid.compile(tmp_path / "model.plan", device="cpu")
        fast(rows)
        with contextlib.suppress(ValueError, RuntimeError):
            fast(torch.tensor(wrong))
            pytest.fail("the call did not raise")
        assert live_plans() > 0

    serve()
    torch.compiler.reset()
    assert live_plans() == 0
