# A list of layers runs in sequence, and an alias repeats a block.
version: 1
model:
  - linear: {batch: 2, length: 16, width: 32, out_width: 64}
  - &block
    - layer_norm: {epsilon: 1e-6}
    - multi_head_attention: {heads: 4}
    - linear: {out_width: 256}
    - gelu
    - linear: {out_width: 64}
  - *block
  - linear: {out_width: 10, bias: false}
  - softmax
