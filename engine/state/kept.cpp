#include <braid/cpu/device.h>
#include <braid/engine/state/kept.h>
#include <braid/ir/functions.h>
#include <braid/ir/link.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <utility>

namespace braid {
namespace {

TensorType stored_type(TensorType type, const Kept& kept, const ReserveForm& form) {
  if (!kept.axis) return type;
  type.shape[*kept.axis] = form.capacity;
  if (type.dtype == DType::Float32) type.dtype = form.dtype.value_or(type.dtype);
  return type;
}

/// Writes the programs that come before and after a model's own.
class Keeper {
 public:
  explicit Keeper(const ReserveForm& form) : form_(form) {}

  void load(const Kept& kept, const TensorType& type) {
    before_.output(kept.input, cast(live(state_in(before_, kept, type), kept, type), type.dtype));
  }

  void store(const Kept& kept, const TensorType& type, const Tensor* input) {
    if (!results_.contains(kept.output))
      results_.emplace(kept.output, after_.input(kept.output, type));
    const Value state = state_in(after_, kept, type);
    after_.assign(live(state, kept, type), results_.at(kept.output));
    if (!kept.axis || input == nullptr) return;
    const std::int64_t now = type.shape[*kept.axis], earlier = input->type.shape[*kept.axis];
    if (now < earlier)  // Unused rows are zeros.
      after_.assign(state.slice(*kept.axis, now, earlier), after_.scalar(0, state.dtype()));
  }

  void set_rows(std::int64_t rows) {
    after_.assign(rows_in(after_),
                  after_.size_constant(Array::from_integers({DType::Int64, {}}, {rows})));
  }

  Program around(Program program) {
    return link(link(before_.finish(), std::move(program)), after_.finish());
  }

 private:
  Value state_in(Builder& builder, const Kept& kept, const TensorType& type) {
    const TensorType stored = stored_type(type, kept, form_);
    if (zeros_.type() != stored) zeros_ = Array(stored);
    return builder.state(kept.input, zeros_);
  }

  static Value live(const Value& state, const Kept& kept, const TensorType& type) {
    return kept.axis ? state.slice(*kept.axis, 0, type.shape[*kept.axis]) : state;
  }

  ReserveForm form_;
  Builder before_, after_;
  std::map<std::string, Value> results_;
  Array zeros_;
};

}  // namespace

void require_alike(const TensorType& input, const TensorType& output, const Kept& kept) {
  TensorType next = output;
  if (kept.axis && next.shape.size() == input.shape.size())
    next.shape[*kept.axis] = input.shape[*kept.axis];
  BRAID_REQUIRE(next == input,
                "the state '{}' is {}, so it cannot take '{}', which is {}. It may grow along one "
                "open axis that no other input has, or that --dim {}:AXIS=0 names",
                kept.input, to_string(input), kept.output, to_string(output), kept.input);
}

Value rows_in(Builder& builder) { return builder.state(rows_state, Array({DType::Int64, {}})); }

Program counting_rows(Program program, const std::string& input, std::int64_t added) {
  Builder before, after;
  before.output(input, rows_in(before));
  const Value rows = rows_in(after);
  after.assign(rows, rows + static_cast<double>(added));
  return link(link(before.finish(), std::move(program)), after.finish());
}

KeepingProgram keep_state(Program program, const std::vector<Kept>& kept, ReserveForm form) {
  std::vector<std::pair<const Tensor*, const Tensor*>> ports;
  Dims rows;
  for (const Kept& each : kept) {
    const Tensor* input = find_tensor(program, Role::Input, each.input);
    const Tensor* output = find_tensor(program, Role::Output, each.output);
    ports.emplace_back(input, output);
    if (input != nullptr && output != nullptr) require_alike(input->type, output->type, each);
    if (!each.axis || output == nullptr) continue;
    rows[each.input] = output->type.shape.at(*each.axis);
    form.capacity = capacity_for(rows[each.input], form.capacity);
  }
  Keeper keeper(form);
  for (std::size_t i = 0; i < kept.size(); ++i) {
    const auto [input, output] = ports[i];
    if (input != nullptr) keeper.load(kept[i], input->type);
    if (output != nullptr) keeper.store(kept[i], output->type, input);
  }
  if (!rows.empty()) keeper.set_rows(rows.begin()->second);
  return {keeper.around(std::move(program)), std::move(rows)};
}

onnx_import::Imported import_for_rows(const onnx_import::Graph& graph, const InputTypes& types,
                                      const NamedArrays& values, const std::vector<Kept>& kept,
                                      const std::map<std::string, std::int64_t>& growing_inputs,
                                      const RowRange& rows, const ReserveForm& form) {
  onnx_import::Reserves reserves{.growing_inputs = growing_inputs, .rows = rows};
  for (const Kept& each : kept) {
    if (!each.axis) continue;
    reserves.caches.push_back(
        {each.input, each.output, *each.axis, stored_type(types.at(each.input), each, form)});
  }
  onnx_import::Imported imported =
      onnx_import::import_with_reserves(graph, types, values, cpu::evaluator(), reserves);
  imported.program = counting_rows(std::move(imported.program), rows_state, rows.added);
  return imported;
}

std::int64_t capacity_for(std::int64_t rows, std::int64_t capacity) {
  while (capacity < rows) capacity *= 2;
  return capacity;
}

RowRange range_around(std::int64_t rows, std::int64_t added, std::int64_t first_capacity,
                      bool is_on_host, std::int64_t most_rows) {
  constexpr std::int64_t shortest = 256;
  std::int64_t start = 0;
  std::int64_t end =
      !is_on_host && added == 1 ? first_capacity : std::min(shortest, first_capacity);
  while (end < rows + added) {
    start = end;
    end = end < first_capacity ? std::min(2 * end, first_capacity) : 2 * end;
  }
  return {std::max<std::int64_t>(start + 1 - added, 1), std::min(end, most_rows) - added, added};
}

}  // namespace braid
