// What a loop's turn costs beyond its body: a loop against the same turns written out, in each
// mode.
//   loop_benchmark [DEVICE]

#include <braid/engine/instance.h>
#include <braid/ir/functions.h>

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <utility>
#include <vector>

namespace {

using namespace braid;
using Values = std::vector<Value>;

/// Each turn is a small dense layer. The loop also counts and tests, which is part of its cost.
Program layers(std::int64_t turns, bool is_loop) {
  constexpr std::int64_t width = 64;
  Builder builder;
  Value x = builder.input("x", {DType::Float32, {1, width}});
  const Value weights = builder.constant(Array::random({DType::Float32, {width, width}}, 1));
  const auto layer = [&](const Value& input) { return tanh(matmul(input, weights)); };
  if (is_loop) {
    const Value limit = builder.scalar(static_cast<double>(turns), DType::Int64);
    const Values first = {builder.scalar(1, DType::Bool), builder.scalar(0, DType::Int64), x};
    x = builder.loop(first, [&](const Values& now) {
      const Value done = now[1] + 1;
      return Values{elementwise("less", {done, limit}), done, layer(now[2])};
    })[2];
  }
  for (std::int64_t turn = 0; !is_loop && turn < turns; ++turn) x = layer(x);
  builder.output("y", x);
  return builder.finish();
}

double median_us(Program program, const Options& options) {
  Instance instance(compile(std::move(program), options));
  std::vector<double> times(41);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    instance.run_bound();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// By the difference of two lengths, so that a run's own cost drops out.
double turn_us(bool is_loop, const Options& options) {
  constexpr std::int64_t few = 20, many = 220;
  return (median_us(layers(many, is_loop), options) - median_us(layers(few, is_loop), options)) /
         (many - few);
}

}  // namespace

int main(int count, char** arguments) try {
  fmt::print("{:8}{:>12}{:>14}{:>12}\n", "mode", "loop, us", "unrolled, us", "beyond, us");
  for (const Mode mode : {Mode::Graph, Mode::Threads, Mode::Serial}) {
    const Options options{.device = count > 1 ? arguments[1] : "auto", .mode = mode};
    const double loop = turn_us(true, options);
    const double unrolled = turn_us(false, options);
    fmt::print("{:8}{:12.2f}{:14.2f}{:12.2f}\n", to_string(mode), loop, unrolled, loop - unrolled);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
