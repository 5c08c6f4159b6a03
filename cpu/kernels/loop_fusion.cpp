#include <braid/cpu/kernels/loop_fusion.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>

#include <algorithm>
#include <cmath>

namespace braid::cpu {
namespace {

constexpr std::int64_t byte_codes = 256;

float first_of(const void* floats) { return *static_cast<const float*>(floats); }

/// float(sums + offsets) * scales + biases
BRAID_VECTORISED void scale_sums(const void* const* in, void* result, std::int64_t count) {
  const auto* const sums = static_cast<const std::uint32_t*>(in[0]);
  const auto* const offsets = static_cast<const std::uint32_t*>(in[1]);
  const auto* const scales = static_cast<const float*>(in[2]);
  const auto* const biases = static_cast<const float*>(in[3]);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const auto sum = static_cast<std::int32_t>(sums[i] + offsets[i]);
    static_cast<float*>(result)[i] = static_cast<float>(sum) * scales[i] + biases[i];
  }
}

/// (float(codes) - zero) * scale
template <class Byte>
BRAID_VECTORISED void dequantize(const void* const* in, void* result, std::int64_t count) {
  const auto* const codes = static_cast<const Byte*>(in[0]);
  const float zero = first_of(in[1]), scale = first_of(in[2]);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i)
    static_cast<float*>(result)[i] = (static_cast<float>(codes[i]) - zero) * scale;
}

/// byte(quantize(x / scale, low, high) + zero). A byte has the same bits with either sign.
BRAID_VECTORISED void quantize(const void* const* in, void* result, std::int64_t count) {
  const auto* const x = static_cast<const float*>(in[0]);
  auto* const codes = static_cast<std::uint8_t*>(result);
  const float scale = first_of(in[1]), low = first_of(in[2]), high = first_of(in[3]),
              zero = first_of(in[4]);
  if (low <= high && high - low + std::fabs(low) + std::fabs(zero) < 0x1p30F) {
    // With such bounds, a few instructions do it. `omp simd` would halve GCC's vectors here.
    for (std::int64_t i = 0; i < count; ++i) {
      const float code = std::rint(std::min(high, std::max(low, x[i] / scale))) + zero;
      codes[i] = static_cast<std::uint8_t>(static_cast<std::int32_t>(code));
    }
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      codes[i] = convert<std::uint8_t>(scalar::apply_quantize(x[i] / scale, low, high) + zero);
  }
}

void count_up(const void* const* /*in*/, void* result, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i)
    static_cast<std::uint8_t*>(result)[i] = static_cast<std::uint8_t>(i);
}

void look_up(const void* const* in, void* result, std::int64_t count) {
  const auto* const codes = static_cast<const std::uint8_t*>(in[0]);
  const auto* const table = static_cast<const std::uint8_t*>(in[1]);
#pragma GCC unroll 8
  for (std::int64_t i = 0; i < count; ++i) static_cast<std::uint8_t*>(result)[i] = table[codes[i]];
}

/// Copies a graph node by node. A fused node keeps its number among the others, and `plain_` keeps
/// what it was, so that a later node can take in the whole run.
class Fuser {
 public:
  Fuser(const LoopGraph& plain, bool has_tables) : plain_(plain), has_tables_(has_tables) {
    for (const LoopNode& node : plain) {
      const std::optional<Table> table = table_for(node);
      std::optional<std::size_t> fused;
      if (table && is_eight_bit(node.dtype))
        fused = add_node(graph_, node.dtype, look_up, {placed_[table->codes], table->values});
      if (!fused) fused = as_scaled_sums(node);
      if (!fused) fused = as_dequantized(node);
      if (!fused) fused = as_quantized(node);
      tables_.push_back(table);
      placed_.push_back(fused ? *fused : add_as_it_is(node));
    }
  }

  [[nodiscard]] std::size_t place_of(std::size_t node) const { return placed_[node]; }
  [[nodiscard]] LoopGraph take_graph() { return std::move(graph_); }

 private:
  /// For a node that follows from one byte, and otherwise only from what never varies.
  struct Table {
    std::size_t codes;   ///< That byte, in the plain graph.
    std::size_t values;  ///< The node for each of its codes in turn, in the new graph.
  };

  std::optional<Table> table_for(const LoopNode& node) {
    if (!has_tables_ || !node.pass || node.varies != Varies::Everywhere) return std::nullopt;
    std::optional<std::size_t> codes;
    std::vector<std::size_t> arguments;
    for (const std::size_t argument : node.arguments) {
      if (plain_[argument].varies == Varies::Never) {
        arguments.push_back(placed_[argument]);
        continue;
      }
      std::optional<Table>& table = tables_[argument];
      if (!table && is_eight_bit(plain_[argument].dtype))
        table = {argument, add_node(graph_, plain_[argument].dtype, count_up)};
      if (!table || codes.value_or(table->codes) != table->codes) return std::nullopt;
      codes = table->codes;
      arguments.push_back(table->values);
    }
    return Table{*codes, add_node(graph_, node.dtype, node.pass, std::move(arguments))};
  }

  std::size_t add_as_it_is(LoopNode node) {
    for (std::size_t& argument : node.arguments) argument = placed_[argument];
    graph_.push_back(std::move(node));
    return graph_.size() - 1;
  }

  [[nodiscard]] const LoopNode& first_argument(const LoopNode& node) const {
    return plain_[node.arguments[0]];
  }

  /// If `node` is that opcode, with a second argument that varies at most so, it becomes its first
  /// argument, and this gives the second.
  std::optional<std::size_t> take(const LoopNode*& node, Opcode opcode, Varies most) const {
    if (node->opcode != opcode || plain_[node->arguments[1]].varies > most) return std::nullopt;
    const std::size_t second = placed_[node->arguments[1]];
    node = &first_argument(*node);
    return second;
  }

  [[nodiscard]] std::size_t place_of(const LoopNode* node) const {
    return placed_[node - plain_.data()];
  }

  std::size_t or_number(std::optional<std::size_t> node, float number) {
    return node ? *node : add_number(graph_, number);
  }

  std::optional<std::size_t> as_scaled_sums(const LoopNode& last) {
    if (last.dtype != DType::Float32) return std::nullopt;
    const LoopNode* node = &last;
    const auto biases = take(node, op::add, Varies::Everywhere);
    const auto scales = take(node, op::mul, Varies::Everywhere);
    if (!scales || node->opcode != op::copy || first_argument(*node).dtype != DType::Int32)
      return std::nullopt;
    node = &first_argument(*node);
    auto offsets = take(node, op::add, Varies::Everywhere);
    if (!offsets) offsets = add_copy(graph_, add_number(graph_, 0), DType::Int32);
    return add_node(graph_, last.dtype, scale_sums,
                    {place_of(node), *offsets, *scales, or_number(biases, -0.0F)});
  }

  std::optional<std::size_t> as_dequantized(const LoopNode& last) {
    if (last.dtype != DType::Float32) return std::nullopt;
    const LoopNode* node = &last;
    const auto scale = take(node, op::mul, Varies::Never);
    const auto zero = take(node, op::sub, Varies::Never);
    if (!scale || node->opcode != op::copy || !is_eight_bit(first_argument(*node).dtype))
      return std::nullopt;
    node = &first_argument(*node);
    return add_node(graph_, last.dtype,
                    node->dtype == DType::Int8 ? dequantize<std::int8_t> : dequantize<std::uint8_t>,
                    {place_of(node), or_number(zero, 0), *scale});
  }

  std::optional<std::size_t> as_quantized(const LoopNode& last) {
    if (last.opcode != op::copy || !is_eight_bit(last.dtype)) return std::nullopt;
    const LoopNode* node = &first_argument(last);
    const auto zero = take(node, op::add, Varies::Never);
    if (node->opcode != op::quantize || node->dtype != DType::Float32) return std::nullopt;
    const std::size_t high = node->arguments[2];
    const auto low = take(node, op::quantize, Varies::Never);
    if (!low || plain_[high].varies != Varies::Never) return std::nullopt;
    const auto scale = take(node, op::div, Varies::Never);
    return add_node(graph_, last.dtype, quantize,
                    {place_of(node), or_number(scale, 1), *low, placed_[high], or_number(zero, 0)});
  }

  const LoopGraph& plain_;
  bool has_tables_;
  LoopGraph graph_;
  std::vector<std::size_t> placed_;           ///< For each plain node, its own in `graph_`.
  std::vector<std::optional<Table>> tables_;  ///< For each plain node.
};

}  // namespace

LoopGraph fuse_loops(const LoopGraph& graph, std::int64_t block_size,
                     std::span<std::size_t> results) {
  Fuser fuser(graph, block_size >= byte_codes);
  for (std::size_t& result : results) result = fuser.place_of(result);
  return fuser.take_graph();
}

}  // namespace braid::cpu
