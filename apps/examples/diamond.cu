#include <braid/cuda/work.h>
#include <braid/engine/devices.h>
#include <braid/engine/instance.h>

#include <iostream>

__global__ void scale(float* y, const float* x, float factor) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = factor * x[i];
}

__global__ void sum(float* y, const float* a, const float* b) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = a[i] + b[i];
}

int main() {
  using namespace braid;
  using cuda::in, cuda::out;
  if (const std::string why = survey_devices().why_no_gpu; !why.empty()) {
    std::cerr << "no GPU: " << why << "\n";
    return 77;
  }

  const TensorType type{DType::Float32, {64, 256}};
  const cuda::Grid grid{.blocks = 64, .threads = 256};
  Builder builder;
  const Value x = builder.input("x", type), y = builder.buffer(type);
  const Value top = builder.buffer(type), left = builder.buffer(type), right = builder.buffer(type);
  cuda::launch(builder, "top", scale, grid, out(top), in(x), 0.5F);
  cuda::launch(builder, "left", scale, grid, out(left), in(top), 4.0F);
  cuda::launch(builder, "right", scale, grid, out(right), in(top), -2.0F);
  cuda::launch(builder, "bottom", sum, grid, out(y), in(left), in(right));
  builder.output("y", y);

  Instance instance(compile(builder.finish()));
  const Array input = Array::random(type, /*seed=*/0);
  const bool is_right = instance.run({{"x", input}})[0] == input;  // 2x - x, with no rounding.
  std::cout << "the diamond is " << (is_right ? "right" : "wrong") << "\n";
  return is_right ? 0 : 1;
}
