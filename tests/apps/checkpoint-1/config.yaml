# step-5.safetensors is a checkpoint of version 1 from this config. Every release must go on from
# it, so never write it again.
model:
  - linear: {batch: 4, width: 2, out_width: 4}
  - tanh
  - dropout: {rate: 0.25}
  - linear: {out_width: 2}
train:
  data: {spirals: 10}
  steps: 5
  learning_rate: 0.1
  seed: 3
