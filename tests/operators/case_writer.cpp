#include "operators/case_writer.h"

#include <braid/ir/builder.h>
#include <braid/ir/operator.h>
#include <braid/ir/text/expressions.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "operators/reference.h"

namespace braid::testing {
namespace {

std::string describe(const Operand& operand) {
  constexpr std::array words = {"transposed", "channels-last", "reversed", "unaligned",
                                "sliced",     "columns",       "strided",  "flipped"};
  std::string text = to_string(TensorType{operand.dtype, operand.shape});
  for (std::size_t bit = 0; bit < words.size(); ++bit) {
    if ((operand.layout >> bit & 1) != 0) text += fmt::format(" {}", words[bit]);
  }
  if (operand.broadcast) text += " broadcast to " + to_string(*operand.broadcast);
  return operand.is_constant ? text + " constant" : text;
}

std::string describe(const Attribute& value) {
  if (const auto* list = std::get_if<Shape>(&value)) return to_string(*list);
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return std::to_string(*whole);
  return fmt::format("{}", std::get<double>(value));
}

/// The operand's view of a flat tensor, and that tensor's size.
std::pair<View, std::int64_t> lay_out(const Operand& operand) {
  const auto has = [&](Arrangement arrangement) { return (operand.layout & arrangement) != 0; };
  const std::int64_t rank = std::ssize(operand.shape);
  Axes order = has(ChannelsLast) ? channels_last_order(rank) : all_axes(rank);
  if (has(Transposed) && rank > 1) std::swap(order[rank - 1], order[rank - 2]);
  if (has(Reversed)) std::ranges::reverse(order);

  const std::int64_t margin = has(Unaligned) ? 1 : 0;
  View view = {0, operand.dtype, operand.shape, Strides(rank), margin};
  std::int64_t size = has(Strided) ? 2 : 1;
  for (std::int64_t i = rank - 1; i >= 0; --i) {
    const std::int64_t length = operand.shape[order[i]];
    const std::int64_t columns = has(Columns) && i == rank - 1 ? 8 : 0;
    view.strides[order[i]] = size;
    view.offset += size * (columns + (has(Sliced) ? 1 : 0));
    if (has(Flipped)) view = slice(view, order[i], length - 1, length, -1);
    size *= length + 2 * columns + (has(Sliced) ? 3 : 0);
  }
  return {view, size + 2 * margin};
}

Values usual_values(DType dtype) {
  if (is_floating(dtype)) return between(-1, 1);
  return between(std::max(lowest(dtype), -100.0L), std::min(highest(dtype), 100.0L) + 1);
}

class CaseWriter {
 public:
  explicit CaseWriter(std::uint64_t seed) : random_(seed) {}

  Value place(const Operand& operand, bool is_written) {
    auto [view, size] = lay_out(operand);
    const Values values = operand.values ? operand.values : usual_values(operand.dtype);
    Elements elements(size, is_floating(operand.dtype) && !is_written ? not_a_number : 77);
    std::int64_t position = 0;
    for (const std::int64_t at : places_of(view)) {
      elements[at] = values(position++, static_cast<Number>(random_()) * 0x1p-64L);
    }
    const Array array = array_of({operand.dtype, {size}}, elements);
    const std::string name = fmt::format("t{}", contents.size());
    contents.push_back(array);
    const Value whole = operand.is_constant ? builder.constant(array, name)
                        : is_written        ? builder.mutable_input(name, array.type())
                                            : builder.input(name, array.type());
    view.tensor = whole.view().tensor;
    return Value(builder, view).broadcast_to(operand.broadcast.value_or(operand.shape));
  }

  Builder builder;
  std::vector<Array> contents;

 private:
  std::mt19937_64 random_;
};

}  // namespace

Values between(Number low, Number high) {
  return [=](std::int64_t, Number uniform) { return low + (high - low) * uniform; };
}

Values with_ties(int low, int high) {
  return [=](std::int64_t, Number uniform) { return std::floor(low + (high - low) * uniform); };
}

Values with(Number special, const Shape& positions, const Values& rest) {
  return [=](std::int64_t position, Number uniform) {
    return std::ranges::count(positions, position) > 0 ? special : rest(position, uniform);
  };
}

Operand Operand::to(Shape wider) const {
  Operand result = *this;
  result.broadcast = std::move(wider);
  return result;
}

Operand Operand::constant(bool fixed) const {
  Operand result = *this;
  result.is_constant = fixed;
  return result;
}

Case& Cases::add(const std::string& opcode, const std::vector<Operand>& inputs,
                 const Attributes& attributes, const Output& output) {
  CaseWriter writer(cases_.size());
  Instruction draft = {.opcode = opcode_named(opcode), .attributes = attributes};
  std::vector<Value> sources;
  std::string name = fmt::format("#{} {}(", cases_.size(), opcode);
  for (const Operand& input : inputs) {
    name += (sources.empty() ? "" : ", ") + describe(input);
    sources.push_back(writer.place(input, output.in_place && sources.empty()));
    draft.inputs.push_back(sources.back().view());
  }
  name += ")";
  for (const auto& [key, value] : attributes) name += fmt::format(" {}={}", key, describe(value));

  text::read_expressions(draft);
  std::vector<Value> targets;
  for (const TensorType& type : infer_results(draft)) {
    const DType dtype = targets.empty() ? output.dtype.value_or(type.dtype) : type.dtype;
    // What an output held must have no effect, and NaN has the most.
    const Number stale = is_floating(dtype) ? not_a_number : 55;
    const Operand target = {dtype, type.shape, output.layout, between(stale, stale)};
    const bool is_in_place = output.in_place && targets.empty();
    targets.push_back(is_in_place ? sources[0] : writer.place(target, true));
    name += " -> " + (is_in_place ? "in place" : describe(target));
  }
  writer.builder.call_into(opcode, sources, targets, attributes);
  cases_.push_back({name, writer.builder.finish(), writer.contents});
  return cases_.back();
}

std::vector<CaseGroup> case_groups() {
  std::vector<CaseGroup> all;
  for (const auto& groups : {decoding_groups(), elementwise_groups(), movement_groups(),
                             product_groups(), quantized_groups(), row_groups(), window_groups()}) {
    all.insert(all.end(), groups.begin(), groups.end());
  }
  return all;
}

}  // namespace braid::testing
