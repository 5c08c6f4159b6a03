// Attention at sizes that the operator cases cannot afford, and its accuracy in float32.

#include <braid/cpu/device.h>
#include <braid/cuda/device.h>
#include <braid/ir/builder.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/passes/passes.h>

#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>
#include <numeric>

#include "cuda/candidates.h"
#include "operators/case_writer.h"
#include "operators/judge.h"
#include "support/differential.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"

namespace braid::testing {
namespace {

constexpr std::int64_t heads = 16, width = 64, padding = 70;

/// Two causal sequences, of which the second starts with padding.
struct MaskedPrompt {
  DType dtype;
  std::int64_t length;
  double fill;

  [[nodiscard]] Program program() const {
    Builder builder;
    std::vector<Value> inputs;
    for (const char* name : {"q", "k", "v"})
      inputs.push_back(builder.input(name, {dtype, {2, heads, length, width}}));
    inputs.push_back(builder.input("mask", {dtype, {2, 1, length, length}})
                         .broadcast_to({2, heads, length, length}));
    builder.output("y", builder.call(op::attention, inputs, {attr::scale(0.5)})[0]);
    return builder.finish();
  }

  /// The last key of head 1 is NaN, that of head 2 is huge, and head 3's last value is infinite.
  [[nodiscard]] std::vector<Array> inputs() const {
    const auto draw = [&](std::uint64_t seed, const std::map<std::int64_t, double>& last_rows) {
      const TensorType type{dtype, {2, heads, length, width}};
      std::vector<double> values = Array::random(type, seed, -1, 1).to_doubles();
      for (const auto& [head, value] : last_rows) values[(head + 1) * length * width - 1] = value;
      return Array::from_doubles(type, values);
    };
    std::vector<double> mask(2 * length * length);
    for (std::int64_t i = 0; i < std::ssize(mask); ++i) {
      const std::int64_t key = i % length, query = i / length % length;
      if (key > query || (i >= length * length && key < padding)) mask[i] = fill;
    }
    return {draw(1, {}), draw(2, {{1, NAN}, {2, 6e4}}), draw(3, {{3, HUGE_VAL}}),
            Array::from_doubles({dtype, {2, 1, length, length}}, mask)};
  }

  [[nodiscard]] Array run(const Program& changed,
                          const std::shared_ptr<scheduler::Device>& device) const {
    const std::vector<Array> given = inputs();
    return observe_serial_runs(
        changed, device, [&](const Program&, std::uint64_t) { return std::vector(given); })[0];
  }
};

TEST(MaskSpans, LeaveOutOnlyKeysThatCannotMatter) {
  const MaskedPrompt prompt{f32, 512, -FLT_MAX};
  Program program = passes::find_mask_spans(prompt.program());
  Instruction& attention =
      *std::ranges::find(program.instructions, op::attention, &Instruction::opcode);
  ASSERT_EQ(find_spans(attention), 4);
  View result = attention.outputs[0];
  result.shape.back() = 2;
  attention = {op::copy, {attention.inputs[4]}, {result}};

  const std::vector<double> spans = prompt.run(program, cpu::make_device()).to_doubles();
  const auto of = [&](std::int64_t matrix, std::int64_t query) {
    const std::int64_t at = (matrix * prompt.length + query) * width;
    return std::pair(spans[at], spans[at + 1]);
  };
  EXPECT_EQ(of(0, 100), std::pair(101., 512. - 101));
  EXPECT_EQ(of(heads, 100), std::pair(101., 512.));
  EXPECT_EQ(of(heads, padding - 1), std::pair(512., 512.)) << "it gets the mean of all values";
  for (const std::int64_t wild : {1, 2, 3}) EXPECT_EQ(of(wild, 100), std::pair(512., 512.));
}

TEST(CudaMaskSpans, KeepTheResult) {
  BRAID_NEEDS_GPU();
  for (const MaskedPrompt& prompt : {MaskedPrompt{f32, 512, -FLT_MAX}, {f16, 1400, -HUGE_VAL}}) {
    const Program changed = optimized(prompt.program());
    ASSERT_TRUE(find_spans(changed.instructions.back()));
    EXPECT_LT(relative_error(prompt.run(changed, cuda::open_gpu(0)),
                             prompt.run(prompt.program(), cpu::make_device())),
              prompt.dtype == f32 ? 2e-6 : 1e-3);
  }
}

TEST(CudaCandidatesForLargeAttention, AllGiveTheSameResult) {
  BRAID_NEEDS_GPU();
  Cases all;
  const Operand many = {f16, {150, 260, 8}};  // A block takes several bands, or several pairs.
  all.add("attention", {many, many, many});
  all.add("attention", {many, many, many}, {{"causal", 1}});
  all.add("attention", {{f16, {140, 256}}, {f16, {150, 256}}, {f16, {150, 200}}},
          {{"scale", 0.25}});
  all.add("attention", {{f16, {2, 4, 256}}, {f16, {2, 2100, 256}}, {f16, {2, 2100, 256}}},
          {{"scale", 0.25}});
  const Operand head = {f16, {2, 200, 128}};
  all.add("attention",
          {head,
           head,
           head,
           Operand{f32, {200, 200}}.to({2, 200, 200}),
           {boolean, {2, 200, 200}, Dense, between(0, 2)}},
          {{"scale", 0.25}, {"softcap", 1.5}});
  for (const Case& one : all.take()) {
    std::optional<Array> first;
    run_candidates(one, [&](const std::string&, const std::vector<Array>& contents) {
      if (!first) {
        first = contents.back();
        EXPECT_EQ(find_faults(one, contents), "");
      }
      EXPECT_LT(relative_error(contents.back(), *first), 1e-3);
    });
  }
}

/// Of one matrix, with the sums in order and in the type `T`, as cuBLAS has them in float32.
template <class T>
Array attend_plainly(const Case& one, std::int64_t depth, T scale) {
  const std::span q = one.contents[0].elements<float>();
  const std::span k = one.contents[1].elements<float>();
  const std::span v = one.contents[2].elements<float>();
  std::vector<double> results;
  for (std::int64_t first = 0; first < std::ssize(q); first += depth) {
    std::vector<T> weights(k.size() / depth), sums(depth);
    for (std::int64_t i = 0; i < std::ssize(k); ++i)
      weights[i / depth] = std::fma(T{q[first + i % depth]}, T{k[i]}, weights[i / depth]);
    const T peak = std::ranges::max(weights);
    for (T& weight : weights) weight = std::exp((weight - peak) * scale);
    const auto total = static_cast<T>(std::accumulate(weights.begin(), weights.end(), 0.0));
    for (std::int64_t i = 0; i < std::ssize(v); ++i)
      sums[i % depth] = std::fma(weights[i / depth] / total, T{v[i]}, sums[i % depth]);
    results.insert(results.end(), sums.begin(), sums.end());
  }
  return Array::from_doubles({f64, {std::ssize(results)}}, results);
}

TEST(CudaFloat32Attention, IsWithinTwiceTheErrorOfPlainSums) {
  BRAID_NEEDS_GPU();
  const std::map<std::string, std::array<Values, 3>> kinds = {
      {"signed", {between(-2, 2), between(-2, 2), between(-1, 1)}},
      {"positive", {between(0, 2), between(0, 2), between(0, 1)}},
      {"tiny and huge", {between(-2e-37L, 2e-37L), between(-2e37L, 2e37L), between(0, 1e-30L)}}};
  for (const auto& [keys, depth] : {std::pair(50, 32), {200, 64}, {2000, 128}, {300, 256}}) {
    for (const auto& [kind, values] : kinds) {
      Cases cases;
      const Case& one = cases.add("attention",
                                  {{f32, {40, depth}, Dense, values[0]},
                                   {f32, {keys, depth}, Dense, values[1]},
                                   {f32, {keys, depth}, Dense, values[2]}},
                                  {{"scale", 0.25}});
      const Array exact = attend_plainly(one, depth, 0.25);
      const double plain = relative_error(attend_plainly(one, depth, 0.25F), exact);
      run_candidates(one, [&, &kind = kind](const std::string&,
                                            const std::vector<Array>& contents) {
        EXPECT_LE(relative_error(contents.back(), exact), 2 * plain) << "on " << kind << " values";
      });
    }
  }
}

}  // namespace
}  // namespace braid::testing
