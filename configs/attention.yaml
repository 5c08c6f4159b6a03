# The model of mha_demo, with every setting spelled out. Try: braid explain configs/attention.yaml
version: 1
model:
  multi_head_attention: {heads: 12, width: 768, length: 128, causal: true}
device: auto
mode: auto
streams: 12
threads: 4
precision: float32
fuse: false
