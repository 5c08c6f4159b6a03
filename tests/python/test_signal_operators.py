"""The operators of vision and speech, at sizes and settings that ONNX's own tests leave out."""

import numpy as np
import pytest
import torch
from onnx_nodes import assert_close, check_node, normal, run_braid, write_node

import braid


@pytest.fixture
def check(tmp_path, device):
    return lambda op, arrays, **options: check_node(tmp_path, device, op, arrays, **options)


@pytest.fixture
def run(tmp_path, device):
    return lambda op, arrays, **more: run_braid(*write_node(tmp_path, op, arrays, **more), device)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(check, mode, padding):
    options = {"mode": mode, "padding_mode": padding}
    check("GridSample", [normal(2, 3, 5, 4), 2 * normal(2, 6, 3, 2)], align_corners=1, **options)
    check("GridSample", [normal(1, 8, 1, 7), 2 * normal(1, 4, 5, 2)], **options)
    if mode != "cubic":
        check("GridSample", [normal(2, 2, 3, 4, 5), normal(2, 3, 2, 4, 3)], **options)


def test_what_lies_outside_a_grid_is_zero_whatever_the_edge_holds(run):
    image, grid = np.full((1, 1, 2, 2), np.nan, np.float32), np.float32([[[[5, 0], [0, -1e30]]]])
    assert run("GridSample", [image, grid])[0].tolist() == [[[[0, 0]]]]


@pytest.mark.parametrize("has_mask", [False, True])
def test_deformable_convolution(check, has_mask):
    arrays = [normal(2, 12, 7, 9), normal(4, 6, 3, 2), 2 * normal(2, 36, 4, 8), normal(4)]
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    mask = [normal(2, 18, 4, 8)] if has_mask else []
    check("DeformConv", arrays + mask, group=2, offset_group=3, **window)


def test_a_tap_that_is_moved_any_distance_outside_reads_zero(run):
    image, weights = np.full((1, 1, 2, 2), np.inf, np.float32), np.ones((1, 1, 1, 1), np.float32)
    offsets = np.zeros((1, 2, 2, 2), np.float32)
    offsets[0, 0] = [[np.inf, -np.inf], [1e30, -2.5]]
    assert run("DeformConv", [image, weights, offsets])[0].tolist() == [[[[0, 0], [0, 0]]]]


def test_whole_offsets_shift_the_image_and_must_fit_it(run):
    x, weights = normal(1, 2, 4, 5, 6), normal(3, 2, 2, 1, 3)
    offsets = np.zeros((1, 18, 3, 5, 4), np.float32)
    offsets[:, 2::3] = 1
    shifted = np.pad(x[..., 1:], [(0, 0)] * 4 + [(0, 1)])
    assert_close(run("DeformConv", [x, weights, offsets]), run("Conv", [shifted, weights]))
    with pytest.raises(braid.InputError, match="the offsets"):
        run("DeformConv", [x, weights, offsets[:, :12].copy()])


@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid(check, aligned):
    check("AffineGrid", [normal(2, 2, 3), [2, 3, 5, 4]], align_corners=aligned)
    check("AffineGrid", [normal(2, 3, 4), [2, 1, 3, 5, 4]], align_corners=aligned)


BOXES = np.float32([[1, 2, 17, 9], [-6, -5, 4.2, 3], [20.5, 11, 40, 30], [3.3, 3, 3.4, 3.7]])


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(check, opset, mode, samples):
    options = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode}
    arrays = [normal(2, 5, 8, 12), BOXES, [1, 0, 1, 1]]
    check("RoiAlign", arrays, opset=opset, sampling_ratio=samples, **options)


def test_roi_align_of_no_box_or_a_wild_one(run):
    image = normal(1, 2, 4, 4)
    assert run("RoiAlign", [image, BOXES[:0], np.int64([])])[0].shape == (0, 2, 1, 1)
    wild = np.float32([[-1e7, -1e7, 1e7, 1e7], [0, 0, np.inf, 1], [np.nan] * 4])
    assert_close(run("RoiAlign", [image, wild, [0, 0, 0]]), [np.zeros((3, 2, 1, 1), np.float32)])
    with pytest.raises(braid.RunError, match="index 1 is out of range"):
        run("RoiAlign", [image, BOXES[:1], [1]])


def test_col2im(check, run):
    options = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    check("Col2Im", [normal(2, 18, 24), [8, 6], [3, 2]], **options)
    check("Col2Im", [normal(1, 8, 8), [5, 3, 3], [2, 2, 2]], strides=[3, 1, 1])
    frames = normal(1, 16, 9)
    added = torch.nn.functional.fold(torch.tensor(frames), (1, 48), (1, 16), stride=(1, 4))
    assert_close(run("Col2Im", [frames, [48], [16]], strides=[4]), [added[:, :, 0].numpy()])


def as_pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)


# One product, two factors, a prime, and a prime factor that is too long for one product.
@pytest.mark.parametrize("length", [1, 20, 400, 1000, 1031, 2 * 521])
def test_dft(run, length):
    pairs = normal(2, length, 3, 2)
    real, signal = pairs[..., :1].copy(), pairs.astype(np.float64).view(np.complex128)[..., 0]

    def expect(spectrum, arrays, **options):
        assert_close(run("DFT", arrays, opset=17, **options), [spectrum], 2e-6)

    expect(as_pairs(np.fft.fft(signal, axis=1)), [pairs])
    expect(as_pairs(np.fft.ifft(signal, axis=1)), [pairs], inverse=1)
    expect(as_pairs(np.fft.rfft(signal.real, axis=1)), [real], onesided=1)
    inverse = np.fft.irfft(signal, length + 1, axis=1)[..., None].astype(np.float32)
    expect(inverse, [pairs, np.int64(length + 1)], inverse=1, onesided=1)


@pytest.mark.parametrize("length", [4, 9])
def test_dft_cuts_or_pads_its_input(check, length):
    check("DFT", [normal(2, 3, 6, 1), np.int64(length), np.int64(-2)], tolerance=1e-4)


def test_stft(check):
    step, window = np.int64(5), np.hanning(20).astype(np.float32)
    check("STFT", [normal(2, 63, 1), step, window], tolerance=1e-4)
    check("STFT", [normal(2, 63), step, window, np.int64(20)], onesided=0, tolerance=1e-4)
    check("STFT", [normal(1, 63, 1), step, None, np.int64(16)], tolerance=1e-4)


def test_a_lower_precision_spares_a_transform(tmp_path, device):
    path, inputs = write_node(tmp_path, "DFT", [normal(4, 600, 1)])
    expected = as_pairs(np.fft.fft(inputs["x0"][..., 0].astype(np.float64)))
    assert_close(run_braid(path, inputs, device, precision="bfloat16"), [expected], 2e-6)


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(check, op):
    check(op, [np.int32(9)])
    check(op, [np.int64(8)], periodic=0, output_datatype=11)


def test_mel_weights(check, run):
    sizes = [np.int64(80), np.int64(400), np.int64(16000)]
    check("MelWeightMatrix", [*sizes, np.float32(20), np.float32(7600)])
    with pytest.raises(braid.InputError, match="half the sample rate"):
        run("MelWeightMatrix", [*sizes, np.float32(0), np.float32(16000)])
