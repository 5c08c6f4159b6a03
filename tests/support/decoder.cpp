#include "support/decoder.h"

#include <braid/ir/compose/attention.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>

#include <cmath>
#include <numeric>
#include <optional>

namespace braid::testing {
namespace {

class DecoderWriter : Decoder {
 public:
  explicit DecoderWriter(const Decoder& decoder) : Decoder(decoder) {}

  Program write() {
    Value x = builder_.input("x", {dtype, {batch, 1, heads * head_size}});
    std::vector<std::int64_t> places(capacity);
    std::iota(places.begin(), places.end(), 0);
    const Value visible = elementwise(
        op::less_equal,
        {builder_.constant(Array::from_integers({DType::Int64, {capacity}}, places)), position_});
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      x = x + linear(attend(normalise(x), visible), x.size(-1));
      const std::vector<Value> both = linears(normalise(x), {inner, inner});
      const Value& gate = both[gates_second_half ? 1 : 0];
      const Value activated = gate * sigmoid(has_separate_weights ? gate : gate * 1.702);
      x = x + linear(both[gates_second_half ? 0 : 1] * activated, x.size(-1));
    }
    builder_.output("y", x);
    return builder_.finish();
  }

 private:
  Value random(const Shape& shape, double size = 1) {
    return builder_.constant(Array::random({dtype, shape}, ++seed_, -size, size));
  }

  Value four_bit_linear(const Value& x, std::int64_t width) {
    const std::int64_t depth = x.size(-1);
    const Shape blocks = {width, depth / 32};
    const Value codes =
        builder_.constant(Array::random({DType::UInt8, {width, depth / 2}}, ++seed_, 0, 255));
    const Value scales = random(blocks, 0.3 / std::sqrt(depth));
    const Value zeros = builder_.scalar(8, DType::UInt8).broadcast_to(blocks);
    return builder_
        .call(op::block_matmul, {x.reshape({batch, depth}), codes, scales, zeros},
              {attr::bits(4), attr::block(32)})[0]
        .unsqueeze(1);
  }

  Value linear(const Value& x, std::int64_t width) {
    if (has_four_bits) return four_bit_linear(x, width);
    return matmul(x, random({width, x.size(-1)}, 1.5 / std::sqrt(x.size(-1))).transpose(0, 1));
  }

  std::vector<Value> linears(const Value& x, const Shape& widths) {
    const std::int64_t all = std::reduce(widths.begin(), widths.end());
    const std::optional<Value> whole =
        has_separate_weights ? std::nullopt : std::optional(linear(x, all));
    std::vector<Value> parts;
    for (std::int64_t end = 0; const std::int64_t width : widths) {
      end += width;
      parts.push_back(whole ? whole->slice(-1, end - width, end) : linear(x, width));
    }
    return parts;
  }

  Value normalise(const Value& x) {
    const Value scale = random({x.size(-1)});
    if (norm == Norm::Layer) return layer_norm(x, scale, random({x.size(-1)}));
    if (norm == Norm::Rms)
      return builder_.call(op::rms_norm, {x, scale.broadcast_to(x.shape())}, {attr::axes({2})})[0];
    const Value wide = cast(x, DType::Float32);
    const Value squares = elementwise(op::pow, {wide, builder_.scalar(2, DType::Float32)});
    const Value root = elementwise(op::sqrt, {reduce(op::reduce_mean, squares, {-1}, true) + 1e-6});
    return scale * cast(wide * elementwise(op::reciprocal, {root}), dtype);
  }

  Value rotate(const Value& x) {
    if (rotary == Rotary::None) return x;
    if (rotary != Rotary::Concatenated) {
      const auto half = [&](const Value& table) {
        return table.slice(-1, 0, turned / 2).unsqueeze(0);
      };
      return compose::rotary_embedding(x, half(cos_), half(sin_), rotary == Rotary::Interleaved);
    }
    const Value swapped = concat(
        {elementwise(op::neg, {x.slice(-1, turned / 2, turned)}), x.slice(-1, 0, turned / 2)}, -1);
    const Value rotated = x.slice(-1, 0, turned) * cos_ + swapped * sin_;
    return turned == head_size ? rotated : concat({rotated, x.slice(-1, turned, head_size)}, -1);
  }

  Value remember(const Value& row) {
    const Shape shape = {batch, kv_heads, capacity, head_size};
    const Value cache =
        builder_.state("cache" + std::to_string(seed_), Array::random({dtype, shape}, seed_ + 1));
    ++seed_;
    const Value rows = row.transpose(2, 3);
    Value updated = builder_
                        .call(op::scatter, {cache.transpose(2, 3), rows,
                                            position_.broadcast_to(rows.shape())})[0]
                        .transpose(2, 3);
    builder_.assign(cache, updated);
    if (!repeats_heads) return updated;
    return updated.unsqueeze(2)
        .broadcast_to({batch, kv_heads, heads / kv_heads, capacity, head_size})
        .reshape({batch, heads, capacity, head_size});
  }

  Value attend(const Value& x, const Value& visible) {
    const std::vector<Value> parts =
        linears(x, {heads * head_size, kv_heads * head_size, kv_heads * head_size});
    const Value queries = rotate(compose::split_heads(parts[0], heads));
    const Value keys = remember(rotate(compose::split_heads(parts[1], kv_heads)));
    const Value values = remember(compose::split_heads(parts[2], kv_heads));
    return compose::merge_heads(
        compose::attention(queries, keys, values, visible, 1 / std::sqrt(head_size), false));
  }

  Builder builder_;
  std::uint64_t seed_ = 0;
  Value position_ = builder_.input("position", {DType::Int64, {1}});
  Value cos_ = take(random({capacity, turned}), position_);
  Value sin_ = take(random({capacity, turned}), position_);
};

}  // namespace

Program Decoder::program() const { return DecoderWriter(*this).write(); }

}  // namespace braid::testing
