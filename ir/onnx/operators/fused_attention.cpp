// ONNX Runtime's attention operators.

#include <braid/ir/compose/attention.h>
#include <braid/ir/compose/normalization.h>
#include <braid/ir/element.h>
#include <braid/ir/onnx/operators/fused.h>
#include <braid/ir/operators/attention.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace braid::onnx_import {
namespace {

Value is_less(const Value& a, const Value& b) { return elementwise(op::less, {a, b}); }
Value either(const Value& a, const Value& b) { return elementwise(op::bitwise_or, {a, b}); }

Value size_number(Builder& builder, std::int64_t size) {
  return builder.size_constant(Array::from_integers({DType::Int64, {}}, {size}));
}

/// A scale of 0 stands for the default.
double scale_of(const Call& call, const Value& query) {
  const double given = call.number("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<double>(query.size(3)));
}

/// Of [batch, length, heads * width].
Value heads_of(const Call& call, const Value& x, std::string_view attribute = "num_heads") {
  require_rank(x, 3, "the queries, keys and values");
  return split_heads(x, call.get<std::int64_t>(attribute));
}

// Attention and MultiHeadAttention.

/// Whether each key is padding, to be broadcast to [batch, heads, queries, keys].
Value is_padding(const Value& mask, const Shape& scores) {
  const std::int64_t batch = scores[0], queries = scores[2], keys = scores[3];
  BRAID_REQUIRE(!is_floating(mask.dtype()), "the mask must hold integers, not {}",
                to_string(mask.dtype()));
  if (mask.shape() == Shape{batch, keys} || mask.shape() == Shape{batch, queries, keys}) {
    const Value is_hidden = elementwise(op::less_equal, {mask, scalar_like(mask, 0)});
    return insert_axes(is_hidden, 1, 4 - mask.rank());
  }
  const std::int64_t count = mask.rank() == 1 ? mask.size(0) : -1;
  BRAID_REQUIRE(count == batch || count == 2 * batch || count == 3 * batch + 2,
                "a mask of {} does not fit scores of {}", to_string(mask.shape()),
                to_string(scores));
  // The ends of the sequences come first. The longest form then has sums of them.
  const auto bounds = [&](std::int64_t first) {
    return along_axis(cast(mask.slice(0, first, first + batch), DType::Int64), 0, 4);
  };
  const Value positions = iota(mask.builder(), keys);
  const Value is_late = elementwise(op::less_equal, {bounds(0), positions});
  return count == 2 * batch ? either(is_late, is_less(positions, bounds(batch))) : is_late;
}

/// As in ONNX Runtime, padding and later keys get finite scores. So a query that sees no key gives
/// a mean of the values.
Value bias_of(const Call& call, const Masks& masks, const Shape& scores, bool is_causal) {
  Builder& builder = call.builder();
  const auto number = [&](double value) { return builder.scalar(value, DType::Float32); };
  std::optional<Value> bias;
  if (masks.padding) {
    bias = where(is_padding(*masks.padding, scores), number(call.number("mask_filter_value", -1e4)),
                 number(0));
  }
  const Value keys = iota(builder, scores[3]);
  const Value from_end = masks.spare ? keys + *masks.spare : keys;
  if (is_causal) {
    const Value queries = keys.slice(0, -scores[2], INT64_MAX).unsqueeze(1);
    bias = where(is_less(queries, from_end), number(std::numeric_limits<float>::lowest()),
                 bias.value_or(number(0)));
  }
  if (masks.bias) {
    require_rank(*masks.bias, 4, "the attention's bias");
    bias = bias ? *bias + *masks.bias : *masks.bias;
  }
  if (!masks.spare) return bias.value();
  return where(is_less(from_end, size_number(builder, scores[3])), bias.value_or(number(0)),
               number(-INFINITY));
}

Items lower_attention(const Call& call) {
  const Value packed = matmul(call.input(0), call.input(1), call.optional_input(2));
  return attend_packed(call, packed, call.optional_input(3), call.optional_input(4),
                       call.optional_input(5));
}

Items lower_multi_head_attention(const Call& call) {
  Heads heads = multi_head_inputs(call);
  if (call.has_input(6) || call.has_input(7)) {
    heads.key = concat({call.input(6), heads.key}, 2);
    heads.value = concat({call.input(7), heads.value}, 2);
  }
  return {attend(call, heads, {call.optional_input(4), call.optional_input(5)}), heads.key,
          heads.value};
}

// GroupQueryAttention.

Heads grouped_inputs(const Call& call) {
  refuse_input(call, 12, "k_scale");
  refuse_input(call, 13, "v_scale");
  if (call.has_input(1) || call.has_input(2)) {
    Heads heads = {heads_of(call, call.input(0)), heads_of(call, call.input(1), "kv_num_heads"),
                   heads_of(call, call.input(2), "kv_num_heads")};
    const Shape& query = heads.query.shape();
    require_shape(heads.key, {query[0], heads.key.size(1), query[2], query[3]}, "the keys' heads");
    require_shape(heads.value, heads.key.shape(), "the values' heads");
    return heads;
  }
  const auto queries = call.get<std::int64_t>("num_heads");
  const auto keys = call.get<std::int64_t>("kv_num_heads");
  BRAID_REQUIRE(keys > 0 && keys <= queries && queries <= INT32_MAX,
                "{} query heads cannot share {} key heads", queries, keys);
  require_rank(call.input(0), 3, "the packed queries, keys and values");
  const Value all = split_heads(call.input(0), queries + 2 * keys);
  return {all.slice(1, 0, queries), all.slice(1, queries, queries + keys),
          all.slice(1, queries + keys, INT64_MAX)};
}

/// A cache of `length` rows: the past up to each sequence's first place, its new rows, and zeros.
Value present_of(const Call& call, std::size_t input, const Value& fresh, const Value& places,
                 std::int64_t length) {
  const std::optional<Value> past = call.optional_input(input);
  const std::int64_t added = fresh.size(2), earlier = past ? past->size(2) : 0;
  if (past) {
    require_shape(*past, {fresh.size(0), fresh.size(1), earlier, fresh.size(3)}, "the past");
  }
  if (length == added) return fresh;
  Builder& builder = call.builder();
  // For each row, as [batch, 1, length, 1]: the nearest new one, and whether it is that or older.
  const std::vector<Value> sources =
      call.scope().shared(fmt::format("sources {}{}", length, identity_of(places)), [&] {
        const Value offsets =
            iota(builder, length).unsqueeze(1) - along_axis(places.select(1, 0), 0, 4);
        const Value nearest = clamp(offsets, 0, static_cast<double>(added - 1));
        return std::vector{nearest, elementwise(op::equal, {offsets, nearest}),
                           is_less(offsets, nearest)};
      });
  Value present =
      builder.buffer({fresh.dtype(), {fresh.size(0), fresh.size(1), length, fresh.size(3)}});
  const auto fill = [&](std::int64_t first, std::int64_t last, const std::optional<Value>& old) {
    if (first == last) return;
    const auto band = [&](const Value& x) { return x.slice(2, first, last); };
    const Value target = band(present);
    const Value rows =
        added == 1 ? fresh
                   : gather_elements(fresh, band(sources[0]).broadcast_to(target.shape()), 2);
    const Value later = where(band(sources[1]), rows, scalar_like(rows, 0));
    builder.assign(target, old ? where(band(sources[2]), *old, later) : later);
  };
  fill(0, earlier, past);
  fill(earlier, length, std::nullopt);
  return present;
}

/// A past that is at least as long as the total is a buffer with room to spare, and keeps its size.
Items lower_group_query_attention(const Call& call) {
  BRAID_REQUIRE(call.has_input(3) == call.has_input(4), "it needs both past keys and past values");
  const std::int64_t past = call.has_input(3) ? call.input(3).size(2) : 0;
  const Value total = cast(call.input(6), DType::Int64);
  const std::int64_t length =
      call.known_integer(elementwise(op::maximum, {total, size_number(call.builder(), past)}));
  const GroupedAttention attention(call, length, past);
  const Heads& heads = attention.heads();
  const Value keys = present_of(call, 3, heads.key, attention.places(), length);
  const Value values = present_of(call, 4, heads.value, attention.places(), length);
  return {attention.attend(keys, values), keys, values};
}

}  // namespace

std::string identity_of(const std::optional<Value>& value) {
  if (!value) return " none";
  const View& view = value->view();
  return fmt::format(" {}+{}{}{}", view.tensor, view.offset, to_string(view.shape),
                     to_string(view.strides));
}

Heads unpack_heads(const Call& call, const Value& packed) {
  require_rank(packed, 3, "the projected input");
  const Sequence parts =
      split(packed, 2, call.get("qkv_hidden_sizes", Integers(3, packed.size(2) / 3)));
  BRAID_REQUIRE(parts.size() == 3, "'qkv_hidden_sizes' must be three sizes");
  return {heads_of(call, parts[0]), heads_of(call, parts[1]), heads_of(call, parts[2])};
}

/// GPT-NeoX's rotation, whose base no attribute gives.
Heads rotate_packed(const Call& call, const Heads& heads, const Value& positions) {
  const std::int64_t stated = call.integer("rotary_embedding_dim", 0), all = heads.query.size(3);
  const std::int64_t width = stated != 0 ? stated : all;
  BRAID_REQUIRE(width > 0 && width <= all && width % 2 == 0,
                "it cannot rotate {} elements of a head of {}", width, all);
  const std::vector<Value> by =
      call.scope().shared(fmt::format("rotation {}{}", width, identity_of(positions)), [&] {
        Numbers rates;
        for (std::int64_t i = 0; i < width; i += 2)
          rates.push_back(std::pow(1e4, -static_cast<double>(i) / static_cast<double>(width)));
        const Value angles =
            cast(positions, DType::Float32).reshape({1, heads.query.size(2), 1}) *
            call.builder().constant(Array::from_doubles({DType::Float32, {width / 2}}, rates));
        return std::vector{elementwise(op::cos, {angles}), elementwise(op::sin, {angles})};
      });
  return {rotary_embedding(heads.query, by[0], by[1], false),
          rotary_embedding(heads.key, by[0], by[1], false), heads.value};
}

Heads multi_head_inputs(const Call& call) {
  const std::optional<Value> bias = call.optional_input(3);
  const auto count = call.get<std::int64_t>("num_heads");
  std::int64_t biased = 0;
  // Part `which` of the three. It may be packed with others, as [batch, length, heads, parts,
  // width].
  const auto take_part = [&](std::size_t which) {
    std::size_t index = which;
    while (index > 0 && !call.has_input(index)) --index;
    Value x = call.input(index);
    // Heads from an earlier call have had their bias.
    if (which > 0 && call.has_input(1) && call.input(1).rank() == 4) {
      require_rank(call.input(which), 4, "the values");
      return x;
    }
    if (x.rank() == 5 || index != which) {
      require_shape(x, {x.size(0), x.size(1), count, index == 0 ? 3 : 2, x.size(-1)},
                    "a packed input");
      x = x.select(3, static_cast<std::int64_t>(which - index))
              .reshape({x.size(0), x.size(1), count * x.size(4)});
    }
    if (bias) x = x + bias->slice(0, biased, biased + x.size(-1)).broadcast_to(x.shape());
    biased += x.size(-1);
    return heads_of(call, x);
  };
  Heads heads = {take_part(0), take_part(1), take_part(2)};
  const std::int64_t queries = heads.query.size(2);
  if (call.flag("unidirectional") && queries > 1 && heads.key.size(2) != queries) {
    fail<UnsupportedError>("'unidirectional' needs as many new keys as queries, not {} for {}",
                           heads.key.size(2), queries);
  }
  return heads;
}

Value attend(const Call& call, const Heads& heads, const Masks& masks) {
  const auto& [query, key, value] = heads;
  require_shape(key, {query.size(0), query.size(1), key.size(2), query.size(3)}, "the keys' heads");
  require_shape(value, join({part(key.shape(), 0, 3), {value.size(3)}}), "the values' heads");
  const Shape scores = join({part(query.shape(), 0, 3), {key.size(2)}});
  const bool is_causal = call.flag("unidirectional") && scores[2] > 1;
  const bool is_triangle = is_causal && scores[2] == scores[3] && !masks.padding && !masks.spare;
  std::optional<Value> bias;
  if (masks.padding || masks.bias || masks.spare || is_causal != is_triangle) {
    const std::string name = fmt::format(
        "bias {} {} {}{}{}{}", to_string(scores), is_causal, call.number("mask_filter_value", -1e4),
        identity_of(masks.padding), identity_of(masks.bias), identity_of(masks.spare));
    bias = call.scope().shared(name, [&] {
      return std::vector{bias_of(call, masks, scores, is_causal != is_triangle)};
    })[0];
  }
  return merge_heads(attention(query, key, value, bias, scale_of(call, query), is_triangle));
}

Items attend_packed(const Call& call, const Value& packed, const std::optional<Value>& mask_index,
                    const std::optional<Value>& past, const std::optional<Value>& attention_bias) {
  Heads heads = unpack_heads(call, packed);
  if (call.flag("do_rotary")) {
    const std::int64_t first = past ? past->size(3) : 0, tokens = packed.size(1);
    const auto positions = call.scope().shared(fmt::format("positions {} {}", first, tokens), [&] {
      return std::vector{iota(call.builder(), tokens) + size_number(call.builder(), first)};
    });
    heads = rotate_packed(call, heads, positions[0]);
  }
  Item present;
  if (past || call.wants_output(1)) {
    Value both = stack({heads.key, heads.value}, 0);
    if (past) both = concat({*past, both}, 3);
    heads = {heads.query, both.select(0, 0), both.select(0, 1)};
    present = both;
  }
  return {attend(call, heads, {mask_index, attention_bias}), present};
}

GroupedAttention::GroupedAttention(const Call& call, std::int64_t length, std::int64_t past,
                                   const std::optional<Value>& spare)
    : call_(call), length_(length), heads_(grouped_inputs(call)) {
  const std::int64_t tokens = heads_.query.size(2);
  BRAID_REQUIRE(tokens > 0 && tokens <= length, "it has {} new tokens, in a total length of {}",
                tokens, length);
  counts_ = call.scope().shared(
      fmt::format("keys {} {} {}{}{}{}", heads_.query.size(0), tokens, past,
                  identity_of(call.input(5)), identity_of(call.input(6)), identity_of(spare)),
      [&] { return count_keys(past, spare); });
  if (call.has_input(14) || call.has_input(15)) normalize_heads();
  if (call.flag("do_rotary")) rotate_heads();
}

/// A sequence that is shorter than this call's tokens is a prompt with padding after it.
std::vector<Value> GroupedAttention::count_keys(std::int64_t past,
                                                const std::optional<Value>& spare) const {
  Builder& builder = call_.builder();
  const std::int64_t tokens = heads_.query.size(2);
  const Value last = cast(call_.input(5), DType::Int64).reshape({heads_.query.size(0), 1});
  const Value total = cast(call_.input(6), DType::Int64).reshape({});
  const Value zero = scalar_like(last, 0);
  Value room = size_number(builder, past + tokens);
  if (spare) room = room - *spare;
  Value is_bad =
      either(is_less(last, zero),
             elementwise(op::less_equal, {elementwise(op::minimum, {total, room}), last}));
  if (spare) is_bad = either(is_bad, either(is_less(total, room), is_less(room, total)));
  const Value valid =
      checked(last, is_bad, "'seqlens_k' or the total length does not fit the past and the tokens");
  if (tokens == 1) return {last, valid};
  const Value first = elementwise(op::maximum, {last - size_number(builder, tokens - 1), zero});
  return {first + iota(builder, tokens), valid};
}

/// Of a prompt's given positions, only the very first counts.
Value GroupedAttention::positions() const {
  if (!call_.has_input(9)) return places();
  const Value given = cast(call_.input(9), DType::Int64);
  require_rank(given, 2, "the positions");
  Builder& builder = call_.builder();
  const std::int64_t tokens = heads_.query.size(2);
  const Value total = cast(call_.input(6), DType::Int64).reshape({});
  const Value is_prompt = elementwise(op::equal, {total, size_number(builder, tokens)});
  return where(is_prompt, given.select(0, 0).select(0, 0) + iota(builder, tokens), given)
      .broadcast_to(places().shape());
}

void GroupedAttention::normalize_heads() {
  const auto normalized = [&](const Value& x, std::size_t input, const char* epsilon) {
    return normalize(op::rms_norm, x, {3}, {call_.input(input), {}},
                     call_.number(epsilon, call_.number("qk_norm_epsilon", 1e-6F)));
  };
  heads_.query = normalized(heads_.query, 14, "q_norm_epsilon");
  heads_.key = normalized(heads_.key, 15, "k_norm_epsilon");
}

void GroupedAttention::rotate_heads() {
  const std::vector<Value> angles = angles_at(call_, 7, positions());
  for (Value* x : {&heads_.query, &heads_.key})
    *x = rotary_embedding(*x, angles[0], angles[1], call_.flag("rotary_interleaved"));
}

Value GroupedAttention::hiding(const Value& bias, std::int64_t before, std::int64_t after) const {
  const Value keys = iota(call_.builder(), length_);
  const Value is_valid = elementwise(op::less_equal, {keys, along_axis(counts_[1], 0, 4)});
  return limit_distance(where(is_valid, bias, scalar_like(bias, -INFINITY)),
                        places().unsqueeze(1).unsqueeze(3), keys, before, after);
}

Value GroupedAttention::attend(const Value& keys, const Value& values) const {
  Builder& builder = call_.builder();
  const Value& query = heads_.query;
  const std::int64_t window = call_.integer("local_window_size", -1);
  BRAID_REQUIRE(window == -1 || (window > 0 && call_.flag("causal", true)),
                "'local_window_size' must be -1, or positive in causal attention, not {}", window);
  Scoring scoring = {.scale = scale_of(call_, query), .softcap = call_.number("softcap", 0)};
  if (call_.has_input(11) || call_.integer("smooth_softmax", 0) == 1)
    scoring.sinks = call_.has_input(11) ? call_.input(11) : scalar_like(query, 0).unsqueeze(0);
  const bool is_plain = (scoring.softcap <= 0 || is_softcap(scoring.softcap)) && !scoring.sinks;

  // A single token is the last valid key, so there is nothing later to hide.
  const bool is_causal = call_.flag("causal", true) && query.size(2) > 1;
  const bool is_triangle = is_causal && is_plain && query.size(2) == length_;
  const std::int64_t before = window > 0 && window < length_ ? window - 1 : -1;
  const std::int64_t after = is_causal && !is_triangle ? 0 : -1;
  if (const std::optional<Value> given = call_.optional_input(10)) {
    require_rank(*given, 4, "the attention's bias");
    const Shape missing = {0, 0, 0, length_ - given->size(3)};
    scoring.bias = hiding(pad(*given, Shape(4, 0), missing, scalar_like(*given, 0)), before, after);
  } else {
    scoring.bias = call_.scope().shared(
        fmt::format("mask {} {} {}{}", length_, before, after, identity_of(counts_[1])),
        [&] { return std::vector{hiding(builder.scalar(0, DType::Float32), before, after)}; })[0];
  }
  scoring.may_hide_all = before >= 0 && query.size(2) > 1;  // From padding.
  return merge_heads(is_plain ? attention(query, keys, values, scoring.bias, scoring.scale,
                                          is_triangle, scoring.softcap)
                              : attention_in_steps(query, keys, values, scoring).result);
}

OperatorRules fused_attention_rules() {
  const auto off = [](const char* name) { return one_of(name, {"0"}); };
  return {
      {"com.microsoft.Attention",
       1,
       6,
       lower_attention,
       {"do_rotary", "mask_filter_value", "num_heads", off("past_present_share_buffer"),
        "qkv_hidden_sizes", "rotary_embedding_dim", "scale", "unidirectional"}},
      {"com.microsoft.GroupQueryAttention",
       1,
       16,
       lower_group_query_attention,
       {"causal", "do_rotary", "k_norm_epsilon", one_of("k_quant_type", {"NONE"}),
        off("kv_cache_bit_width"), "kv_num_heads", "local_window_size", "num_heads",
        "q_norm_epsilon", "qk_norm_epsilon", off("qk_output"), "rotary_interleaved", "scale",
        off("sliding_window_cache"), "smooth_softmax", "softcap",
        one_of("v_quant_type", {"NONE"})}},
      {"com.microsoft.MultiHeadAttention",
       1,
       8,
       lower_multi_head_attention,
       {"mask_filter_value", "num_heads", "scale", "unidirectional"}},
  };
}

}  // namespace braid::onnx_import
