# Twelve heads of attention, with nothing around them, learn to predict the next byte of a page.
version: 1
model:
  - embedding: {batch: 16, length: 32, count: 256, out_width: 96}
  - position_embedding
  - multi_head_attention: {heads: 12, causal: true}
  - linear: {out_width: 256}
train:
  data: {text: data/manual.txt}
  steps: 1000
  optimiser: adam
  learning_rate: {peak: 1e-2, warmup_steps: 20, schedule: cosine}
  max_gradient_norm: 1
  sample: {length: 200, prompt: "The ", temperature: 0.7}
