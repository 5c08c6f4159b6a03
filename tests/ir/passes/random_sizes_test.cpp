// Random programs with an open length. Their plans share weights, caches and one workspace, and
// each must give what the program for that length gives with no pass and nothing shared.

#include <braid/engine/model.h>
#include <braid/ir/functions.h>
#include <braid/ir/view.h>
#include <braid/ir/weights.h>
#include <braid/scheduler/execution/plan_runner.h>

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "support/gpu.h"
#include "support/gpu_like_target.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid {
namespace {

constexpr std::int64_t width = 32;
constexpr std::int64_t longest = 80;
constexpr std::array<std::int64_t, 8> lengths = {5, 0, 1, 70, 2, longest, width, 5};

using Weights = std::map<std::pair<std::int64_t, Shape>, Array>;

/// Makes the same choices for every length. All values are float32[length, width].
class Writer {
 public:
  Writer(std::uint64_t seed, std::int64_t length, Weights& weights)
      : random_(seed), length_(length), weights_(weights) {}

  Program write() {
    values_ = {builder_.input("x", {DType::Float32, {length_, width}})};
    for (int step = 0; step < 8; ++step) {
      const Value recent = values_.back();
      const Value other = values_[below(std::ssize(values_))];
      values_.push_back(tanh(below(2) == 0 ? across_rows(recent, other) : with_constants(recent)));
    }
    builder_.output("y", values_.back());
    return builder_.finish();
  }

 private:
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }

  /// There are few, so that one is often used in several ways.
  Value weight(const Shape& shape) {
    const std::int64_t which = below(2);
    const auto [known, is_new] = weights_.try_emplace({which, shape});
    if (is_new) known->second = as_weight(Array::random({DType::Float32, shape}, which, -0.3, 0.3));
    return builder_.constant(known->second);
  }

  Value steps() {
    return builder_.constant(Array::from_integers({DType::Int64, {length_}}, all_axes(length_)));
  }

  /// A front end may or may not know that a number follows from the length.
  Value number() {
    const Array value = Array::from_doubles({DType::Float32, {}}, {0.5 + 1.0 / (1.0 + length_)});
    return below(2) == 0 ? builder_.size_constant(value) : builder_.constant(value);
  }

  Value with_constants(const Value& x) {
    const Value table = weight({longest, width});
    const Value matrix = weight({width, width});
    const Value scale = number();
    switch (below(8)) {
      case 0:
        return x + table.slice(0, 0, length_) * scale;
      case 1:
        return x + tanh(table.slice(0, longest - length_, longest));
      case 2:
        return x + take(table, steps());
      case 3:
        return matmul(x, matrix) * scale;
      case 4:
        return matmul(x, matrix * scale, table.select(0, length_ / 2));
      case 5:
        return matmul(weight({longest, longest}).slice(0, 0, length_).slice(1, 0, length_), x);
      case 6:
        return matmul(matmul(x, table.slice(0, 0, length_).transpose(0, 1)), x) * 0.25;
      default:
        return matmul(x, matrix) * matmul(x, matrix.transpose(0, 1));
    }
  }

  /// None of these survives padding.
  Value across_rows(const Value& x, const Value& other) {
    switch (below(6)) {
      case 0:
        return x + reduce(op::reduce_mean, other, {0}, true);
      case 1:
        return x + other.slice(0, length_ > 0 ? length_ - 1 : 0, length_);
      case 2:
        return x - other.flip(0) * 0.5;
      case 3:
        return concat({x, other}, 0).slice(0, length_ / 2, length_ / 2 + length_);
      case 4:
        return x + softmax(other, 0);
      default: {
        const Value places = steps();
        const Value is_later = elementwise(op::less, {places.unsqueeze(1), places});
        const Value mask = cast(is_later, DType::Float32) * -1e4;
        return matmul(softmax(matmul(x, other.transpose(0, 1)) * 0.25 + mask), x);
      }
    }
  }

  std::mt19937_64 random_;
  std::int64_t length_;
  Weights& weights_;
  Builder builder_;
  std::vector<Value> values_;
};

/// Gives `run` each length's program and input in turn, and checks its result.
template <class Run>
void expect_plain_results(std::uint64_t seed, Run&& run) {
  for (const std::int64_t length : lengths) {
    Weights own;
    const Program program = Writer(seed, length, own).write();
    const std::vector<Array> inputs = testing::random_inputs(program, length);
    scheduler::PlanRunner plain(testing::make_plan(program, cpu::make_device(), 1),
                                scheduler::Submission::InOrder);
    EXPECT_LT(relative_error(run(length, inputs[0]), plain.run(inputs)[0]), 1e-5)
        << "seed " << seed << ", length " << length;
  }
}

void expect_a_model_to_serve_every_length(const std::string& device, std::uint64_t seeds) {
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    Weights weights;
    const ProgramFamily family{
        {{"x", DType::Float32, std::vector<Size>{"length", width}}},
        [&](const Dims& sizes) { return Writer(seed, sizes.at("length"), weights).write(); }};
    // With no room, what was derived from the weights is freed and made again.
    Model model(family, {.device = device, .plan_cache = seed % 2 == 0 ? 1 << 30 : 0});
    expect_plain_results(seed, [&](std::int64_t, const Array& x) {
      return model.run({{"x", x}})[0];
    });
  }
}

TEST(RandomSizes, AreRightOnTheCpu) { expect_a_model_to_serve_every_length("cpu", 12); }

TEST(RandomSizes, AreRightOnAGpu) {
  BRAID_NEEDS_GPU();
  expect_a_model_to_serve_every_length("cuda", 4);
}

TEST(RandomSizes, HaveNoRaceInOneWorkspaceOnTheHostileDevice) {
  passes::Settings settings = testing::all_fusions();
  settings.has_open_sizes = true;
  for (std::uint64_t seed = 100; seed < 104; ++seed) {
    const auto device = testing::HostileDevice::create(seed);
    const auto workspace = std::make_shared<scheduler::Workspace>(device, 0);
    Weights weights;
    std::map<std::int64_t, scheduler::PlanRunner> runners;
    expect_plain_results(seed, [&](std::int64_t length, const Array& x) {
      const Program program = testing::optimized(Writer(seed, length, weights).write(), settings);
      const auto plan = testing::make_plan(program, device, 4);
      scheduler::PlanRunner& runner =
          runners.try_emplace(length, plan, scheduler::Submission::Replay, 1, workspace)
              .first->second;
      // Growing waits for every stream, and the device takes each such wait for the end of a run.
      runner.reserve_staging();
      workspace->origin().synchronize();
      static_cast<void>(device->take_reports());
      Array result = runner.run(std::array{x})[0];
      EXPECT_EQ(device->take_reports(), std::vector<std::string>()) << "seed " << seed;
      return result;
    });
  }
}

}  // namespace
}  // namespace braid
