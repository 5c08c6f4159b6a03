target_sources(braid_ir PRIVATE
  adjoints.cpp
  buckets.cpp
  differentiate.cpp
  dropout.cpp
  fit.cpp
  logits.cpp
  losses.cpp
  only_outputs.cpp
  optimiser.cpp
  parameters.cpp
  prepare.cpp
  rules/elementwise.cpp
  rules/matmul.cpp
  rules/movement.cpp
  rules/rows.cpp
  rules/windows.cpp
  start.cpp
  step.cpp
  term.cpp)

braid_public_headers(losses.h step.h)
