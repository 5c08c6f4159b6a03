// ONNX Runtime's operators that encode positions.

#include <braid/ir/compose/attention.h>
#include <braid/ir/onnx/operators/fused.h>

#include <algorithm>
#include <cmath>

namespace braid::onnx_import {
namespace {

/// T5's bias. Near keys have a bucket each, and the buckets of far ones widen geometrically.
Items lower_relative_position_bias(const Call& call) {
  const Value& table = call.input(0);
  require_rank(table, 2, "the table");
  const std::int64_t queries = call.known_integer(call.input(1));
  const std::int64_t keys = call.known_integer(call.input(2));
  const bool is_bidirectional = call.flag("is_bidirectional");
  const std::int64_t buckets = table.size(0) / (is_bidirectional ? 2 : 1), near = buckets / 2;
  const auto farthest = call.get<std::int64_t>("max_distance");
  BRAID_REQUIRE(queries > 0 && keys > 0 && near > 0 && farthest > near,
                "{} buckets up to a distance of {} do not serve {} queries and {} keys",
                table.size(0), farthest, queries, keys);
  check_table_size(static_cast<double>(queries) + static_cast<double>(keys));
  const auto logarithm = [&](std::int64_t distance) {
    return std::log(static_cast<float>(distance) / static_cast<float>(near));
  };
  Indices by_offset;
  for (std::int64_t offset = 1 - queries; offset < keys; ++offset) {
    std::int64_t bucket = offset <= 0 ? -offset : is_bidirectional ? offset : 0;
    if (bucket >= near) {
      const float more =
          logarithm(bucket) / logarithm(farthest) * static_cast<float>(buckets - near);
      bucket = std::min(near + static_cast<std::int64_t>(more), buckets - 1);
    }
    by_offset.push_back(is_bidirectional && offset > 0 ? buckets + bucket : bucket);
  }
  View pairs = integer_list(call.builder(), by_offset).view();
  pairs = {pairs.tensor, pairs.dtype, {queries, keys}, {-1, 1}, queries - 1};
  // The table is declared as [buckets, heads], but has a row for each head.
  return {take(table.reshape({1, table.size(1), table.size(0)}), {call.builder(), pairs}, 2)};
}

/// The input as [batch, heads, length, width].
Value rotated_heads(const Call& call) {
  if (call.number("scale", 1) != 1) fail<UnsupportedError>("its 'scale' must be 1");
  const Value& x = call.input(0);
  BRAID_REQUIRE(x.rank() == 3 || x.rank() == 4, "the input must have 3 or 4 axes, not the shape {}",
                to_string(x.shape()));
  const std::int64_t stated = call.integer("rotary_embedding_dim", 0);
  const std::int64_t width = 2 * call.input(2).size(-1);
  std::int64_t count = call.integer("num_heads", 0);
  if (count == 0 && stated == 0 && width > 0) count = x.size(2) / width;
  Value heads = x.rank() == 4 ? x : split_heads(x, count);
  BRAID_REQUIRE(width == (stated > 0 ? stated : heads.size(3)),
                "tables of {} angles do not fit {} rotated elements", width / 2,
                stated > 0 ? stated : heads.size(3));
  return heads;
}

Items rotate(const Call& call, const Value& heads, const std::vector<Value>& angles) {
  const Value y = rotary_embedding(heads, angles[0], angles[1], call.flag("interleaved"));
  return {call.input(0).rank() == 4 ? y : merge_heads(y)};
}

Items lower_rotary_embedding(const Call& call) {
  const Value heads = rotated_heads(call);
  Value positions = call.input(1);
  if (positions.rank() < 2) {  // That of the first token.
    positions = cast(positions, DType::Int64).reshape({1, 1}) + iota(call.builder(), heads.size(2));
  } else {
    require_shape(positions, {heads.size(0), heads.size(2)}, "the positions");
  }
  return rotate(call, heads, angles_at(call, 2, positions));
}

/// For each pair, whether its position is the time (0), the row (1) or the column (2).
Indices coordinates_of_pairs(const Call& call, std::int64_t pairs) {
  const auto& counts = call.get<Integers>("mrope_section");
  const auto fits = [&](std::int64_t count) { return count >= 0 && count <= pairs; };
  BRAID_REQUIRE(counts.size() == 3 && std::ranges::all_of(counts, fits) &&
                    counts[0] + counts[1] + counts[2] == pairs,
                "'mrope_section' must be three counts that add up to {}, not {}", pairs,
                to_string(counts));
  const bool take_turns = call.flag("mrope_layout");
  Indices coordinates;
  for (std::int64_t i = 0; i < pairs; ++i) {
    const std::int64_t in_turn = i / 3 < counts[i % 3] ? i % 3 : 0;
    const std::int64_t in_section = i < counts[0] ? 0 : i < counts[0] + counts[1] ? 1 : 2;
    coordinates.push_back(take_turns ? in_turn : in_section);
  }
  return coordinates;
}

/// Qwen's multimodal rotation, in which a token has three positions.
Items lower_multimodal_rotary_embedding(const Call& call) {
  const Value heads = rotated_heads(call);
  require_shape(call.input(1), {3, heads.size(0), heads.size(2)}, "the positions");
  const std::vector<Value> all = angles_at(call, 2, call.input(1));
  const Indices coordinates = coordinates_of_pairs(call, all[0].size(3));
  const auto chosen = [&](const Value& angles) {
    const Value which =
        integer_list(call.builder(), coordinates).broadcast_to(angles.slice(0, 0, 1).shape());
    return gather_elements(angles, which, 0).select(0, 0);
  };
  const std::string name = "mixed angles " + to_string(coordinates) + identity_of(all[0]);
  return rotate(call, heads, call.scope().shared(name, [&] {
    return std::vector{chosen(all[0]), chosen(all[1])};
  }));
}

}  // namespace

std::vector<Value> angles_at(const Call& call, std::size_t first, const Value& positions) {
  const Value &cosines = call.input(first), &sines = call.input(first + 1);
  require_rank(cosines, 2, "the table of cosines");
  require_shape(sines, cosines.shape(), "the table of sines");
  const auto rows = [&](const Value& table) {
    return widen(index_axes(table, {0}, {positions}, Negative::Fails));
  };
  return call.scope().shared(
      "angles" + identity_of(cosines) + identity_of(sines) + identity_of(positions),
      [&]() -> std::vector<Value> {
        return {rows(cosines), rows(sines)};
      });
}

OperatorRules position_rules() {
  const AttributeRule not_packed = one_of("is_packed_batching", {"0"});
  return {
      {"com.microsoft.MRotaryEmbedding",
       1,
       4,
       lower_multimodal_rotary_embedding,
       {"interleaved", not_packed, one_of("mrope_layout", {"0", "1"}), "mrope_section", "num_heads",
        "rotary_embedding_dim", "scale"}},
      {"com.microsoft.RelativePositionBias",
       1,
       3,
       lower_relative_position_bias,
       {"is_bidirectional", "max_distance"}},
      {"com.microsoft.RotaryEmbedding",
       1,
       4,
       lower_rotary_embedding,
       {"interleaved", not_packed, "num_heads", "rotary_embedding_dim", "scale"}},
  };
}

}  // namespace braid::onnx_import
