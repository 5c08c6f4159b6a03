#include <braid/ir/onnx/growth/varying.h>
#include <braid/ir/onnx/operators/windows.h>
#include <braid/ir/onnx/quantization/parameters.h>
#include <braid/ir/onnx/quantization/qdq.h>
#include <braid/ir/operators/quantized.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace braid::onnx_import {
namespace {

constexpr DType f32 = DType::Float32;

/// A longer sum of bytes might not fit in 32 bits.
constexpr std::int64_t most_terms = INT32_MAX / (255 * 255);

/// What a DequantizeLinear reads.
struct Source : Granularity {
  explicit Source(const Call& call)
      : Granularity(granularity_of(call, call.input(0).dtype())),
        codes(call.input(0)),
        dtype(dequantized_type(call)),
        is_weight(call.scope().known().is_constant(codes)) {}

  [[nodiscard]] bool is_uniform() const { return by.scale.rank() == 0; }

  /// Whether its codes are bytes, with one scale along `sum`, which is an axis.
  [[nodiscard]] bool suits_integer_sums(std::int64_t sum) const {
    return is_eight_bit(codes.dtype()) && block == 0 && (is_uniform() || axis != sum);
  }

  /// Of a matrix.
  void transpose() {
    for (Value* x : {&codes, &by.scale, &by.zero}) {
      if (x->rank() > 0) *x = (x->rank() == 1 ? x->unsqueeze(0) : *x).transpose(0, 1);
    }
    axis = 1 - axis;
  }

  Value codes;
  DType dtype;
  bool is_weight;
};

/// The first two inputs of a node: what they were made from, if that was quantised, and their
/// floats. Those are only computed if they are asked for.
struct Operands {
  std::array<std::optional<Source>, 2> sources;
  std::function<Value(std::size_t)> real;
};

/// A matrix of weights as a block_matmul takes it, if it can.
std::optional<BlockWeights> as_blocks(const Source& w) {
  if (!w.is_weight || w.codes.rank() != 2 || !is_eight_bit(w.codes.dtype())) return std::nullopt;
  const std::int64_t terms = w.codes.size(0);
  // One scale for a whole column is the same scale for each of any blocks.
  const std::int64_t block = w.block > 0 ? w.block : std::gcd((terms + 15) / 16 * 16, 256);
  const bool runs_along_sum = w.block > 0 ? w.axis == 0 : w.is_uniform() || w.axis == 1;
  if (!runs_along_sum || block < 16 || block > 2 * terms + 256 ||
      !std::has_single_bit<std::uint64_t>(block)) {
    return std::nullopt;
  }
  const std::int64_t bits = w.by.bits > 0 ? w.by.bits : 8;
  const auto by_column = [](const Value& x) {
    if (x.rank() == 0) return x;
    const Value turned = (x.rank() == 1 ? x.unsqueeze(0) : x).transpose(0, 1);
    Value dense = x.builder().buffer(turned.view().type());
    x.builder().assign(dense, turned);
    return dense;
  };
  const auto without_sign = [&](const Value& x) {
    return x.dtype() == DType::UInt8 ? x : cast(x, DType::UInt8) + (1 << (bits - 1));
  };
  const Value codes = without_sign(by_column(w.codes));
  const Value padded =
      pad(codes, {0, 0}, {0, (block - terms % block) % block}, scalar_like(codes, 0));
  return BlockWeights{pack_codes(padded, bits), by_column(w.by.scale),
                      without_sign(by_column(w.by.zero)), bits, block};
}

/// Of `a`, or of `real_a` if it was not quantised, and `b`.
std::optional<Value> multiply(const std::optional<Source>& a, const std::function<Value()>& real_a,
                              const Source& b) {
  const std::int64_t rank = b.codes.rank();
  // Weights of under 8 bits would have to be stored as bytes.
  if (a && a->codes.rank() >= 2 && rank >= 2 && a->suits_integer_sums(a->codes.rank() - 1) &&
      b.suits_integer_sums(rank - 2) && b.codes.size(-2) <= most_terms &&
      !(b.is_weight && b.by.bits > 0)) {
    return quantized_matmul({a->codes, a->by}, {b.codes, b.by});
  }
  const std::optional<BlockWeights> weights = as_blocks(b);
  if (!weights) return std::nullopt;
  const Value left = real_a();
  BRAID_REQUIRE(left.rank() > 0 && left.size(-1) == b.codes.size(0),
                "{} cannot be multiplied by {}", to_string(left.shape()),
                to_string(b.codes.shape()));
  return block_matmul(left, *weights);
}

std::optional<Value> lower_matmul(const Call& /*call*/, Operands& operands) {
  const auto& [a, b] = operands.sources;
  const auto real_a = [&] { return operands.real(0); };
  return b ? multiply(a, real_a, *b) : std::nullopt;
}

std::optional<Value> lower_gemm(const Call& call, Operands& operands) {
  auto& [a, b] = operands.sources;
  if (!b || call.input(0).rank() != 2 || b->codes.rank() != 2) return std::nullopt;
  if (a && call.flag("transA")) a->transpose();
  if (call.flag("transB")) b->transpose();
  const auto real_a = [&] {
    return call.flag("transA") ? operands.real(0).transpose(0, 1) : operands.real(0);
  };
  const std::optional<Value> product = multiply(a, real_a, *b);
  if (!product) return std::nullopt;
  const auto times = [](const Value& x, double factor) {
    return factor == 1 ? x : widen(x) * factor;
  };
  const Value scaled = times(*product, call.number("alpha", 1));
  const double beta = call.number("beta", 1);
  if (!call.has_input(2) || beta == 0) return scaled;
  return scaled + times(call.input(2), beta).broadcast_to(scaled.shape());
}

std::optional<Value> lower_conv(const Call& call, Operands& operands) {
  const auto& [x, w] = operands.sources;
  if (!x || !w || !x->is_uniform() || !x->suits_integer_sums(1) || !w->suits_integer_sums(1) ||
      (!w->is_uniform() && w->axis != 0) || element_count(part(w->codes.shape(), 1)) > most_terms) {
    return std::nullopt;
  }
  const auto listed = [](const Value& one) { return one.reshape({one.view().size()}); };
  const Value sums = integer_convolve(x->codes, x->by.zero, w->codes, listed(w->by.zero), {},
                                      window_for_weights(call, w->codes), call.integer("group", 1));
  const auto by_filter = [&](const Value& list) { return along_axis(list, 1, sums.rank()); };
  const Value unit = cast(x->by.scale, f32) * cast(listed(w->by.scale), f32);
  const Value y = cast(sums, f32) * by_filter(unit);
  if (!call.has_input(2)) return y;
  require_shape(call.input(2), {sums.size(1)}, "the bias");
  return y + by_filter(call.input(2));
}

std::optional<Value> lower_gather(const Call& call, Operands& operands) {
  const std::optional<Source>& table = operands.sources[0];
  if (table->block > 0) return std::nullopt;
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), table->codes.rank());
  const auto rows_of = [&](const Value& x) {
    if (x.rank() == 0) return x;
    Shape shape(table->codes.rank(), 1);
    for (const std::int64_t kept : {axis, table->axis}) shape[kept] = table->codes.size(kept);
    return lower_as("Gather", call, {x.broadcast_to(shape), call.input(1)});
  };
  const Value codes = lower_as("Gather", call, {table->codes, call.input(1)});
  return dequantize({codes, {rows_of(table->by.scale), rows_of(table->by.zero)}});
}

std::optional<Value> lower_max_pool(const Call& call, Operands& operands) {
  const std::optional<Source>& x = operands.sources[0];
  if (!x->is_uniform() || !is_eight_bit(x->codes.dtype())) return std::nullopt;
  return dequantize({lower_as("MaxPool", call, {x->codes}), x->by});
}

struct Fusion {
  std::size_t needed;  ///< The input that must be quantised.

  /// Nothing if the types and the scales turn out not to suit it.
  std::optional<Value> (*lower)(const Call&, Operands&);
};

using Dequantizers = std::array<std::optional<Node>, 2>;

/// `call` has codes in place of what the `dequantizers` gave, and their other inputs after its own.
Items lower_fused(const Call& call, Fusion fusion, const Dequantizers& dequantizers,
                  std::size_t own_inputs) {
  const Call own = call.with({call.items().begin(), call.items().begin() + own_inputs});
  Operands operands;
  for (std::size_t i = 0; i < 2; ++i) {
    if (dequantizers[i]) operands.sources[i].emplace(Call(*dequantizers[i], call.scope()));
  }
  operands.real = [&](std::size_t i) {
    if (!dequantizers[i]) return own.input(i);
    return tensor_of(find_rule(*dequantizers[i])->lower(Call(*dequantizers[i], call.scope()))[0]);
  };
  if (const std::optional<Value> result = fusion.lower(own, operands))
    return {cast(*result, operands.sources[fusion.needed]->dtype)};
  Items items = own.items();
  for (std::size_t i = 0; i < 2; ++i) {
    if (dequantizers[i]) items[i] = operands.real(i);
  }
  return find_rule(call.node())->lower(own.with(std::move(items)));
}

class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph) {}

  void run() {
    for (Node& node : graph_.nodes) {
      if (node.function) fuse_qdq(*node.function);
      for (const auto& [name, value] : node.attributes) {
        if (const auto* body = std::get_if<Subgraph>(&value)) fuse_qdq(**body);
      }
      if (is(&node, "QuantizeLinear")) move_codes(node);
      for (const std::string& output : node.outputs) producers_[output] = &node;
    }
    for (Node& node : graph_.nodes) {
      if (is(&node, node.op_type) && node.domain.empty()) read_codes(node);
    }
  }

 private:
  static bool is(const Node* node, std::string_view op_type) {
    return node != nullptr && node->op_type == op_type && !node->function && !node->lowering &&
           node->inputs.size() <= find_rule(*node)->most_inputs && node->outputs.size() == 1;
  }

  [[nodiscard]] const Node* producer(const Node& node, std::size_t input) const {
    if (input >= node.inputs.size() || node.inputs[input].empty()) return nullptr;
    const auto found = producers_.find(node.inputs[input]);
    return found == producers_.end() ? nullptr : found->second;
  }

  void read_codes(Node& node) const {
    static const std::map<std::string_view, Fusion> fusions = {{"Conv", {1, lower_conv}},
                                                               {"Gather", {0, lower_gather}},
                                                               {"Gemm", {1, lower_gemm}},
                                                               {"MatMul", {1, lower_matmul}},
                                                               {"MaxPool", {0, lower_max_pool}}};
    const auto found = fusions.find(node.op_type);
    if (found == fusions.end() || !is(producer(node, found->second.needed), "DequantizeLinear") ||
        !(node.op_type == "MaxPool" ? picks_largest_code(node) : node.inputs.size() >= 2)) {
      return;
    }
    const std::size_t own_inputs = node.inputs.size();
    Dequantizers dequantizers;
    for (std::size_t i = 0; i < std::min(own_inputs, dequantizers.size()); ++i) {
      const Node* source = producer(node, i);
      if (!is(source, "DequantizeLinear") || source->inputs.empty()) continue;
      dequantizers[i] = *source;
      node.inputs[i] = source->inputs[0];
      node.inputs.insert(node.inputs.end(), source->inputs.begin() + 1, source->inputs.end());
    }
    node.lowering = [fusion = found->second, dequantizers, own_inputs](const Call& call) {
      const Lowering lower = [&](const Call& plain) {
        return lower_fused(plain, fusion, dequantizers, own_inputs);
      };
      if (std::ranges::none_of(call.items(), varying)) return lower(call);
      return lower_varying({"a quantised operator", 1, OperatorRule::any_number, lower}, call);
    };
  }

  /// One number that no caller can replace.
  [[nodiscard]] std::optional<Array> fixed_number(const Node& node, std::size_t input) const {
    if (input >= node.inputs.size()) return std::nullopt;
    const std::string& name = node.inputs[input];
    const auto found = graph_.initializers.find(name);
    if (found == graph_.initializers.end() || found->second.value().size() != 1 ||
        std::ranges::count(graph_.inputs, name, &Port::name) > 0) {
      return std::nullopt;
    }
    return found->second.value();
  }

  /// Of a MaxPool after a DequantizeLinear. A window that is all padding has no code to pick.
  [[nodiscard]] bool picks_largest_code(const Node& pool) const {
    const auto bounds_of = [&](std::string_view name, std::int64_t usual) {
      const auto found = pool.attributes.find(name);
      const Integers* list =
          found == pool.attributes.end() ? nullptr : std::get_if<Integers>(&found->second);
      return std::ranges::minmax(list == nullptr || list->empty() ? Integers{usual} : *list);
    };
    const std::optional<Array> scale = fixed_number(*producer(pool, 0), 1);
    const double step = scale ? scale->to_doubles()[0] : 0;
    return step > 0 && std::isfinite(step) && bounds_of("dilations", 1).max == 1 &&
           bounds_of("pads", 0).max < bounds_of("kernel_shape", 0).min;
  }

  /// What only picks elements can pick codes, if they are quantised alike before and after it.
  void move_codes(Node& quantizer) const {
    static const std::set<std::string_view> picking = {"Flatten", "MaxPool",   "Reshape",  "Slice",
                                                       "Squeeze", "Transpose", "Unsqueeze"};
    const Node* picker = producer(quantizer, 0);
    if (picker == nullptr || !picking.contains(picker->op_type) || !is(picker, picker->op_type))
      return;
    const Node* source = producer(*picker, 0);
    if (!is(source, "DequantizeLinear")) return;
    const std::optional<Array> scale = fixed_number(quantizer, 1);
    const std::optional<Array> zero = fixed_number(quantizer, 2);
    if (!scale || !zero || scale != fixed_number(*source, 1) || zero != fixed_number(*source, 2))
      return;
    // Otherwise a code might not come back as it was.
    const double step = scale->to_doubles()[0];
    if (scale->dtype() != f32 || !(step > 1e-30 && step < 1e30) ||
        source->attributes.contains("output_dtype") || quantizer.attributes.contains("precision")) {
      return;
    }
    Node moved = *picker;
    moved.inputs[0] = source->inputs[0];
    moved.outputs = quantizer.outputs;
    quantizer = std::move(moved);
  }

  Graph& graph_;
  std::map<std::string, const Node*, std::less<>> producers_;
};

}  // namespace

void fuse_qdq(Graph& graph) { Fuser(graph).run(); }

}  // namespace braid::onnx_import
