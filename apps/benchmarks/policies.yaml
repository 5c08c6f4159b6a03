# The policies on the suite's models, once `scripts/benchmark --models out/models` has exported them:
#   braid bench apps/benchmarks/policies.yaml --rounds 5 --save-costs out/costs.json
sweep:
  models:
    mha12: ../../out/models/batch1-float16/mha12
    towers: ../../out/models/batch1-float16/towers
    googlenet: ../../out/models/batch1-float16/googlenet
    inception_v3: ../../out/models/batch1-float16/inception_v3
    nasnet: ../../out/models/batch1-float16/nasnet
    hrnet: ../../out/models/batch1-float16/hrnet
    resnet50: ../../out/models/batch1-float16/resnet50
    bert: ../../out/models/batch1-float16/bert
    gpt2: ../../out/models/batch1-float16/gpt2
  policies: [default, serial, round_robin, greedy, matching]
  streams: [4, 16, 128]
device: cuda
mode: graph
precision: float16
output_dir: ../../out/policies
