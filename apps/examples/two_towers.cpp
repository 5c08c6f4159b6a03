#include <braid/engine/instance.h>
#include <braid/ir/layers.h>

#include <iostream>

int main() {
  using namespace braid;
  const TensorType features{DType::Float32, {8, 64}};

  // Written in order. The towers share no result, so they get a stream each.
  const nn::Sequential left{{nn::Linear(64, 32, /*seed=*/1), nn::ReLU{}, nn::Linear(32, 4, 2)}};
  const nn::Sequential right{{nn::LayerNorm(64), nn::Linear(64, 4, 3)}};
  Builder builder;
  const Value x = builder.input("x", features);
  builder.output("y", softmax(left(x) + right(x)));
  const Program program = builder.finish();

  const Plan plan = compile(program, {.streams = 2});
  Instance instance(plan);
  const NamedArrays inputs = {{"x", Array::random(features, /*seed=*/0)}};
  const Array y = instance.run(inputs)[0];

  const Array serial = Instance(compile(program, {.mode = Mode::Serial})).run(inputs)[0];
  std::cout << to_string(y.type()) << (y == serial ? " equals" : " differs from")
            << " the serial run\n";
}
