# The policies on the suite's models, once scripts/benchmark has exported them:
#   braid bench apps/benchmarks/policies.yaml --rounds 5 --save-costs out/costs.json
sweep:
  models:
    mha12: ../../out/benchmark/models/mha12-float16-1
    towers: ../../out/benchmark/models/towers-float16-1
    googlenet: ../../out/benchmark/models/googlenet-float16-1
    inception_v3: ../../out/benchmark/models/inception_v3-float16-1
    nasnet: ../../out/benchmark/models/nasnet-float16-1
    hrnet: ../../out/benchmark/models/hrnet-float16-1
    resnet50: ../../out/benchmark/models/resnet50-float16-1
    bert: ../../out/benchmark/models/bert-float16-1
    gpt2: ../../out/benchmark/models/gpt2-float16-1
  policies: [default, serial, round_robin, greedy, matching]
  streams: [4, 16]
device: cuda
mode: graph
precision: float16
output_dir: ../../out/policies
