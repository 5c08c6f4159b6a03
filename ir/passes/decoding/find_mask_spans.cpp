// Works out the `spans` of attentions: see operators/attention.h.

#include <braid/ir/operators/attention.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

constexpr DType f32 = DType::Float32;
constexpr std::int64_t most_keys = 1 << 20;

/// A key is faint if its mask is so far below the row's largest. While no score exceeds a quarter
/// of that, it has a weight of zero.
constexpr double faint_gap = 8192;

/// Which keys an attention may skip.
enum class Skips : std::uint8_t {
  Nothing,
  Dead,   ///< Those of a cache whose mask is -inf, whatever they hold.
  Faint,  ///< The faint ones, unless the matrix has a huge or non-finite element.
};

/// Whether it is a constant in which the first query sees the last key.
bool is_fixed_and_open(const Rewrite& rewrite, const View& mask) {
  if (!rewrite.is_constant(mask)) return false;
  const Array& values = rewrite.tensor(mask.tensor).value;
  const Array corner({mask.dtype, {}});
  const std::int64_t offset = mask.offset + (mask.shape.back() - 1) * mask.strides.back();
  std::ranges::copy(values.bytes().subspan(offset * size_of(mask.dtype), size_of(mask.dtype)),
                    corner.bytes().begin());
  return corner.to_doubles()[0] > -faint_gap;
}

Skips skips_of(const Rewrite& rewrite, const Instruction& attention, bool has_caches) {
  if (attention.opcode != op::attention || attention.inputs.size() <= mask_input ||
      find_spans(attention))
    return Skips::Nothing;
  const std::span inputs = attention.inputs;
  const View& mask = inputs[mask_input];
  const std::int64_t keys = mask.shape.back();
  if (mask.size() == 0 || keys > most_keys || arithmetic_type(attention) != f32)
    return Skips::Nothing;
  if (has_caches && rewrite.is_updated(inputs[1]))
    return mask.shape.end()[-2] > 32 && keys > 128 ? Skips::Dead : Skips::Nothing;

  // Looking for such elements takes three kernels, and a pass over the queries, keys and values.
  const bool is_half = size_of(inputs[1].dtype) == 2;
  const bool is_long =
      keys >= (is_half ? 1024 : 512) && work_of(attention).operations >= (is_half ? 1.5e10 : 2e9);
  const bool are_alike = inputs[0].shape == inputs[1].shape && inputs[0].shape == inputs[2].shape;
  return is_long && are_alike && !attribute(attention, attr::causal) &&
                 !is_fixed_and_open(rewrite, mask)
             ? Skips::Faint
             : Skips::Nothing;
}

/// Inserts work before one attention.
class SpanWriter {
 public:
  SpanWriter(Rewrite& rewrite, InstructionId id) : rewrite_(rewrite), id_(id) {}

  /// `masks` are the mask and, if there is one, `hidden`. Each span is the largest of some counts,
  /// over the keys that it must include.
  View spans_of(std::vector<View> masks, Skips skips) {
    const std::int64_t keys = masks[0].shape.back();
    Shape result = masks[0].shape;
    result.back() = 2;
    for (std::int64_t axis = 0; axis + 1 < masks[0].rank(); ++axis) {
      if (std::ranges::any_of(masks, [&](const View& mask) { return mask.strides[axis] != 0; }))
        continue;
      for (View& mask : masks) mask.shape[axis] = 1;
    }
    for (View& mask : masks) {
      mask.shape.insert(mask.shape.end() - 1, 1);
      mask.strides.insert(mask.strides.end() - 1, 0);
    }
    const View top = skips == Skips::Faint ? reduce(op::reduce_max, masks[0]) : number(0);
    const View hidden = masks.size() > 1 ? masks[1] : constant(DType::Bool, {}, {0});

    std::vector<double> counts(2 * keys);
    for (std::int64_t key = 0; key < keys; ++key) {
      counts[key] = static_cast<double>(key + 1);
      counts[keys + key] = static_cast<double>(keys - key);
    }
    Shape shape = masks[0].shape;
    shape.end()[-2] = 2;
    enum : std::size_t { Mask, Hidden, Top, Gap, Zero, IsFirst, Count };
    enum : std::size_t { Limit = Count + 1, IsOut, IsZero, IsPlain, IsLeft };
    const View counted = compute(
        shape,
        {masks[0], hidden, top, number(skips == Skips::Faint ? faint_gap : HUGE_VAL), number(0),
         constant(DType::Bool, {2, 1}, {1, 0}), constant(f32, {2, keys}, counts)},
        {{op::sub, {Top, Gap}, f32},
         {skips == Skips::Faint ? op::less : op::equal, {Mask, Limit}, DType::Bool},
         {op::equal, {Mask, Zero}, DType::Bool},
         {op::less, {Hidden, IsZero}, DType::Bool},
         {op::where, {IsFirst, IsOut, IsPlain}, DType::Bool},
         {op::where, {IsLeft, Zero, Count}, f32}});
    shape.pop_back();
    return broadcast(*reshape(reduce(op::reduce_max, counted), shape), result);
  }

  /// `spans`, but all the keys in each matrix where a faint one could matter. The largest of
  /// |q|² + |k|² bounds every product. It is made NaN by a value that is not finite.
  View guard(const View& spans, const Instruction& attention) {
    const std::span inputs = attention.inputs;
    enum : std::size_t { Q, K, V, QQ, KK, Both, Nothing };
    const View squares = compute(inputs[0].shape, {inputs[0], inputs[1], inputs[2]},
                                 {{op::mul, {Q, Q}, f32},
                                  {op::mul, {K, K}, f32},
                                  {op::add, {QQ, KK}, f32},
                                  {op::sub, {V, V}, f32},
                                  {op::add, {Both, Nothing}, f32}});
    const View largest = reduce(op::reduce_max, transposed(reduce(op::reduce_sum, squares)));
    const double limit = faint_gap / 4 / std::fabs(attribute(attention, attr::scale));
    enum : std::size_t { Largest, Limit, Spans, All, IsTame };
    return compute(
        spans.shape,
        {largest, number(limit), spans, number(static_cast<double>(inputs[1].shape.end()[-2]))},
        {{op::less, {Largest, Limit}, DType::Bool}, {op::where, {IsTame, Spans, All}, f32}});
  }

 private:
  View constant(DType dtype, Shape shape, const std::vector<double>& values) {
    return rewrite_.add_constant(Array::from_doubles({dtype, std::move(shape)}, values));
  }

  View number(double value) { return constant(f32, {}, {value}); }

  View compute(const Shape& shape, std::vector<View> inputs, std::vector<Expression::Step> steps) {
    for (View& input : inputs) input = broadcast(input, shape);
    View result = rewrite_.add_temporary({f32, shape});
    Instruction work{op::fused, std::move(inputs), {result}};
    work.epilogue = {work.inputs.size(), {}, std::move(steps)};
    rewrite_.insert_before(id_, std::move(work));
    return result;
  }

  /// Along the last axis.
  View reduce(Opcode opcode, const View& view) {
    return rewrite_.compute_before(id_, opcode, {view}, f32, {attr::axes({view.rank() - 1})});
  }

  Rewrite& rewrite_;
  InstructionId id_;
};

/// Layers share their mask.
struct KnownSpans {
  std::vector<View> masks;
  Skips skips;
  View spans;
};

}  // namespace

Program find_mask_spans(Program program) {
  if (!contains(program, op::attention)) return program;
  const bool has_caches = contains(program, op::scatter);
  Rewrite rewrite(std::move(program));
  std::vector<KnownSpans> known;
  for (const InstructionId id : rewrite.ids()) {
    const Skips skips =
        rewrite.is_pure(id) ? skips_of(rewrite, rewrite[id], has_caches) : Skips::Nothing;
    if (skips == Skips::Nothing) continue;
    Instruction attention = rewrite[id];
    SpanWriter writer(rewrite, id);
    const std::vector masks(attention.inputs.begin() + mask_input, attention.inputs.end());
    auto found = std::ranges::find_if(known, [&](const KnownSpans& one) {
      return one.skips == skips && std::ranges::equal(one.masks, masks, same_elements);
    });
    if (found == known.end())
      found = known.insert(found, {masks, skips, writer.spans_of(masks, skips)});
    attention.inputs.push_back(skips == Skips::Faint ? writer.guard(found->spans, attention)
                                                     : found->spans);
    rewrite.replace(id, std::move(attention));
  }
  return rewrite.finish();
}

}  // namespace braid::passes
