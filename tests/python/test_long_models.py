"""Files that are thousands of steps long, or thousands of pieces wide."""

import numpy as np

import braid


def test_a_loop_can_take_a_long_sequence_apart_and_build_another(write_onnx):
    path = write_onnx("""
        g (float[30000] x) => (float[30000] y) {
            parts = SplitToSequence(x)
            count = SequenceLength(parts)
            empty = SequenceEmpty()
            all = Loop(count, "", empty) <body = b (int64 i, bool go, so_far) => (bool on, more) {
                on = Identity(go)
                part = SequenceAt(parts, i)
                more = SequenceInsert(so_far, part)
            }>
            y = ConcatFromSequence<axis = 0>(all)
        }""")
    x = np.arange(30000, dtype=np.float32)
    np.testing.assert_array_equal(braid.compile(path, device="cpu")(x), x)


def test_sequences_that_grow_from_one_start_stay_apart(write_onnx):
    path = write_onnx("""
        g (float[1] a, float[1] b, float[1] c) => (float[2] ab, float[2] ac, float[1] just_a) {
            start = SequenceConstruct(a)
            with_b = SequenceInsert(start, b)
            with_c = SequenceInsert(start, c)
            ab = ConcatFromSequence<axis = 0>(with_b)
            ac = ConcatFromSequence<axis = 0>(with_c)
            just_a = ConcatFromSequence<axis = 0>(start)
        }""")
    results = braid.compile(path, device="cpu")(*np.float32([[1], [2], [3]]))
    assert [y.tolist() for y in results] == [[1, 2], [1, 3], [1]]


def test_a_concat_of_thousands_can_be_split_again(write_text):
    width = 3000
    path = write_text(
        f"input x: float32[4, {width}, 3]",
        *(f"p{i} = neg(x[:, {i}:{i + 1}, :])" for i in range(width)),
        f"joined = concat({', '.join(f'p{i}' for i in range(width))}, axis=1)",
        *(f"output y{i} = abs(joined[:, {i}:{i + 1}, :])" for i in range(width)),
    )
    x = np.random.default_rng(0).random((4, width, 3), np.float32)
    np.testing.assert_array_equal(np.concatenate(braid.compile(path, device="cpu")(x), 1), x)
