# A two-layer transformer learns a page of the manual, byte by byte, and then writes like it.
version: 1
model:
  - embedding: {batch: 16, length: 48, count: 256, out_width: 64}
  - position_embedding
  - &block
    transformer_block: {heads: 4, causal: true, dropout: 0.05}
  - *block
  - layer_norm
  - linear: {out_width: 256}
train:
  data: {text: data/manual.txt}
  steps: 1000
  optimiser: {adamw: {beta2: 0.99, weight_decay: 0.01}}
  learning_rate: {peak: 1e-2, warmup_steps: 20, schedule: cosine}
  max_gradient_norm: 1
  sample: {length: 300, prompt: "The ", temperature: 0.5}
