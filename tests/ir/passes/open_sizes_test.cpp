// What the plans for a model's sizes share.

#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/instance.h>
#include <braid/ir/functions.h>
#include <braid/ir/view.h>
#include <braid/ir/weights.h>

#include <gtest/gtest.h>

#include <map>

#include "benchmarks/idle_device.h"
#include "support/gpu_like_target.h"

namespace braid::passes {
namespace {

constexpr std::int64_t width = 32;
constexpr std::int64_t longest = 256;

/// Each way in which a model's constants come to depend on the length.
class Encoder {
 public:
  [[nodiscard]] Program program(std::int64_t length) const {
    Builder builder;
    const auto weight = [&](const std::string& name) {
      return builder.constant(weights_.at(name).value());
    };
    const Value steps =
        builder.constant(Array::from_integers({DType::Int64, {length}}, all_axes(length)));
    const Value count =
        builder.size_constant(Array::from_doubles({DType::Float32, {}}, {1.0 / length}));
    Value x = builder.input("x", {DType::Float32, {length, width}});
    x = x + (weight("positions").slice(0, 0, length) * 0.5 + weight("bias"));
    x = x + take(weight("places"), steps, 0);
    x = x + tanh(weight("bias").broadcast_to({length, width}));
    const Value qkv = weight("qkv");
    const auto project = [&](std::int64_t part) {
      return matmul(x, qkv.slice(0, part * width, (part + 1) * width) * 2);
    };
    const Value is_later = elementwise(op::less, {steps.unsqueeze(1), steps});
    const Value mask = cast(is_later, DType::Float32) * -1e4;
    x = matmul(softmax(matmul(project(0), project(1).transpose(0, 1)) + mask, -1), project(2));
    builder.output("y", matmul(matmul(x, weight("first")) * 0.25, weight("second")) * count);
    return builder.finish();
  }

  int reads = 0;

 private:
  StoredWeight stored(const Shape& shape, std::uint64_t seed) {
    const auto make = [=] { return Array::random({DType::Float32, shape}, seed, -0.2, 0.2); };
    return {make(), [this, make] {
              ++reads;
              return make();
            }};
  }

  std::map<std::string, StoredWeight> weights_ = {{"positions", stored({longest, width}, 1)},
                                                  {"places", stored({longest, width}, 2)},
                                                  {"bias", stored({1, width}, 3)},
                                                  {"qkv", stored({3 * width, width}, 4)},
                                                  {"first", stored({width, 128}, 5)},
                                                  {"second", stored({128, 128}, 6)}};
};

/// Of the distinct buffers that the plans hold.
std::size_t weight_bytes(const std::vector<scheduler::LoweredPlan>& plans) {
  std::map<const std::byte*, std::size_t> sizes;
  for (const scheduler::LoweredPlan& plan : plans) {
    for (TensorId id = 0; id < plan.weights.size(); ++id) {
      if (plan.weights[id]) sizes[plan.weights[id].get()] = plan.program.tensors[id].type.bytes();
    }
  }
  std::size_t total = 0;
  for (const auto& [address, bytes] : sizes) total += bytes;
  return total;
}

class OpenSizes : public ::testing::TestWithParam<std::optional<DType>> {
 protected:
  void add_plan(std::int64_t length) {
    Settings settings = testing::all_fusions();
    settings.narrow_to = GetParam();
    settings.has_open_sizes = true;
    plans.push_back(scheduler::lower(testing::optimized(encoder.program(length), settings), device,
                                     {}, {}, &placed));
  }

  Encoder encoder;
  std::shared_ptr<scheduler::Device> device = std::make_shared<scheduler::IdleDevice>();
  scheduler::PlacedWeights placed;
  std::vector<scheduler::LoweredPlan> plans;
};

TEST_P(OpenSizes, CostNoFurtherWorkOnWeightsAndNoLargeConstant) {
  add_plan(100);
  const std::size_t alone = weight_bytes(plans);
  const int reads = encoder.reads;
  for (std::int64_t length = 101; length <= 120; ++length) add_plan(length);
  EXPECT_EQ(encoder.reads, reads);
  // Each has its own list of steps, and its own count.
  EXPECT_LE(weight_bytes(plans), alone + 20 * (120 * sizeof(std::int64_t) + sizeof(float)));
}

TEST_P(OpenSizes, LeaveNoWorkOnWeightsForTheRun) {
  add_plan(100);
  const Program& program = plans[0].program;
  int constant_factors = 0;
  for (const Instruction& instruction : program.instructions) {
    if (instruction.opcode != op::matmul) continue;
    EXPECT_EQ(program.tensors[instruction.inputs[1].tensor].role, Role::Constant);
    ++constant_factors;
  }
  EXPECT_EQ(constant_factors, 3);
}

TEST_P(OpenSizes, FreeTheWeightsWithTheLastPlan) {
  add_plan(100);
  add_plan(101);
  const auto is_largest = [](const Tensor& tensor) { return tensor.value.size() == 128 * 128; };
  const auto& tensors = plans[0].program.tensors;
  const std::weak_ptr<std::byte> largest =
      plans[0].weights.at(std::ranges::find_if(tensors, is_largest) - tensors.begin());
  plans.erase(plans.begin());
  EXPECT_FALSE(largest.expired());
  plans.clear();
  EXPECT_TRUE(largest.expired());
  const int reads = encoder.reads;
  add_plan(102);
  EXPECT_GT(encoder.reads, reads);
}

INSTANTIATE_TEST_SUITE_P(Precisions, OpenSizes, ::testing::Values(std::nullopt, DType::Float16));

TEST(SharedPlans, GiveTheResultsOfAPlanForEachSizeAlone) {
  const Encoder encoder;
  const Options options{.device = "cpu"};
  CompileCache cache(scheduler::OpenSizes::Any);
  std::vector<Plan> plans;
  for (const std::int64_t length : {100, 0, 1, 2, 7, 64, 65, 255, 256, 100}) {
    plans.push_back(Plan::Parts::compile(encoder.program(length), options, cache).seal());
    Program plain = encoder.program(length);
    load_weights(plain);
    const NamedArrays inputs = {{"x", Array::random({DType::Float32, {length, width}}, 9)}};
    EXPECT_LT(relative_error(Instance(plans.back()).run(inputs)[0],
                             Instance(compile(plain, options)).run(inputs)[0]),
              1e-5)
        << length;
  }
}

TEST(SharedPlans, HaveOneCopyOfTheWeightsThatTheCpuPacks) {
  const Encoder encoder;
  CompileCache cache(scheduler::OpenSizes::Any);
  std::vector<scheduler::LoweredPlan> plans;
  const auto add_plan = [&](std::int64_t length) {
    plans.push_back(*Plan::Parts::compile(encoder.program(length), {.device = "cpu"}, cache).plan);
  };
  add_plan(100);
  const std::size_t alone = weight_bytes(plans);
  const int reads = encoder.reads;
  for (const std::int64_t length : {101, 120, 129, 200}) add_plan(length);
  EXPECT_EQ(encoder.reads, reads);
  EXPECT_LE(weight_bytes(plans), alone + 4 * (200 * sizeof(std::int64_t) + sizeof(float)));
}

TEST(PlacedWeights, ShareOnlyWhatIsEqualInEveryByte) {
  const auto device = std::make_shared<scheduler::IdleDevice>();
  scheduler::PlacedWeights placed;
  const auto place = [&](DType dtype, std::size_t changed_byte) {
    const Array value({dtype, {4096}});
    value.bytes()[changed_byte] = std::byte{1};
    Program program{{{.type = value.type(), .role = Role::Constant, .value = value}}};
    return placed.place(program, device, {})[0];
  };
  const scheduler::Buffer first = place(DType::Float32, 8000);
  EXPECT_EQ(place(DType::Float32, 8000), first);
  EXPECT_NE(place(DType::Float32, 8001), first);
  EXPECT_NE(place(DType::Int32, 8000), first);
}

}  // namespace
}  // namespace braid::passes
