# A perceptron learns to tell three spiral arms apart. Try: braid train configs/train-perceptron.yaml
version: 1
model:
  - linear: {batch: 64, width: 2, out_width: 64}
  - relu
  - linear: {out_width: 64}
  - relu
  - linear: {out_width: 3}
train:
  data: {spirals: 2048}
  steps: 2000
  optimiser: {sgd: {momentum: 0.9}}
  learning_rate: {peak: 0.1, schedule: linear}
  checkpoint_every: 500
