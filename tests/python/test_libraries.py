"""The arrays of PyTorch, CuPy and JAX."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import braid


@pytest.mark.parametrize("mode", ["threads", "graph"])
def test_tensors_of_any_layout_and_address(layer, weights, device, mode):
    model = braid.compile(layer, device=device, mode=mode)
    w = torch.from_numpy(weights).to(device)
    memory = torch.empty(64, device=device)
    layouts = memory[:20].view(5, 4), memory[1:21].view(5, 4), memory[:20].view(4, 5).T
    kept = []
    for step in range(60):
        memory.normal_()
        x = layouts[step % 3]
        pair = model(x), torch.tanh(x @ w)
        assert_close(*pair)
        kept += [pair] if step % 10 == 0 else []
    del model
    for pair in kept:
        assert_close(*pair)


def test_host_tensors_come_back_on_the_host_and_may_be_mixed_with_numpy(write_text, device):
    lines = "input a: bfloat16[2]", "input b: float32[2]", "output y = add(a, b)"
    model = braid.compile(write_text(*lines), device=device)
    y = model(torch.ones(2, dtype=torch.bfloat16, requires_grad=True), np.ones(2, np.float32))
    assert (type(y), y.device.type, y.tolist()) == (torch.Tensor, "cpu", [2, 2])


def test_tensors_with_no_plain_memory_are_refused(layer):
    model = braid.compile(layer)
    for x in (torch.ones(2, 4, device="meta"), torch.ones(2, 4).to_sparse()):
        with pytest.raises(braid.UnsupportedError, match="strided"):
            model(x)


def test_any_dlpack_array_on_the_host(layer, weights):
    class Foreign:
        array = np.ones((2, 4), np.float32)
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert_allclose(braid.compile(layer)(Foreign()), np.tanh(Foreign.array @ weights), atol=1e-5)


def test_an_index_out_of_range_is_reported(write_onnx, device):
    path = write_onnx("g (float[2] x, int64 i) => (y) { y = Gather(x, i) }")
    model, x = braid.compile(path, device=device), torch.ones(2, device=device)
    with pytest.raises(braid.RunError, match="index 7"):
        model(x, torch.tensor(7, device=device)).item()
        model(x, torch.tensor(0, device=device))
    assert model(x, torch.tensor(1, device=device)) == 1
    model.synchronize()


def test_a_wrong_device_is_refused(write_text, cuda):
    path = write_text("input a: float32[2]", "input b: float32[2]", "output y = add(a, b)")
    x = torch.ones(2, device=cuda)
    with pytest.raises(braid.InputError, match="'a' is on cuda:0, but .* for cpu"):
        braid.compile(path, device="cpu")(x, x)
    with pytest.raises(braid.InputError, match="all must be"):
        braid.compile(path)(x, x.cpu())


@pytest.mark.parametrize("mode", ["threads", "graph"])
def test_calls_are_ordered_on_the_current_stream(layer, weights, cuda, mode):
    model, w = braid.compile(layer, mode=mode), torch.from_numpy(weights).cuda()
    streams = [torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()]
    model(w.new_zeros(5, 4))
    torch.cuda.synchronize()
    pairs = []
    for step in range(30):
        with torch.cuda.stream(streams[step % 3]):
            x = torch.zeros(5, 4, device=cuda)
            torch.cuda._sleep(2_000_000)
            pairs.append((model(x.normal_()).clone(), torch.tanh(x @ w)))
            x.zero_()
    torch.cuda.synchronize()
    for pair in pairs:
        assert_close(*pair)


def test_cupy(layer, weights, cuda):
    cupy = pytest.importorskip("cupy")
    model = braid.compile(layer)
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        for step in range(12):
            host = np.random.default_rng(step).standard_normal((4, 4), np.float32)
            with stream:
                y = model(cupy.asarray(host.T.copy()).T if step % 2 else cupy.asarray(host))
                assert isinstance(y, cupy.ndarray)
                assert_allclose(y.get(), np.tanh(host @ weights), atol=1e-5)


def test_jax(layer, weights, write_text, device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    place = jax.devices(device)[0]
    inputs = [np.full((2, 4), step / 9, np.float32) for step in range(9)]
    for model in (braid.compile(layer, device=device), braid.compile(layer)):
        results = [model(jax.device_put(x, place)) for x in inputs]
        for x, y in zip(inputs, results, strict=True):
            assert y.device == place
            assert_allclose(y, np.tanh(x @ weights), atol=1e-5)

    scalar = braid.compile(write_text("input x: float32[]", "output y = neg(x)"), device=device)
    results = [scalar(jax.device_put(np.float32(x), place)) for x in (1, 2)]
    assert [*results, jax.numpy.zeros((), device=place)] == [-1, -2, 0]
    with pytest.raises(braid.UnsupportedError, match="traced"):
        jax.jit(model)(inputs[0])
