#include <braid/ir/interrupt.h>
#include <braid/ir/key.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace braid::passes {
namespace {

/// What any siblings have in common. Their keys are compared, and never the instructions in pairs.
Key likeness_of(const Instruction& work) {
  Key likeness;
  likeness.add_operation(work);
  likeness.add(work.category, work.outputs[0].dtype);
  return likeness;
}

/// Products can be widened together if they have one input, and constants for all the rest. An
/// integer product's epilogue may also read what is the same for all their columns.
std::optional<Key> likeness_of_product(const Rewrite& rewrite, const Instruction& product) {
  Key likeness = likeness_of(product);
  likeness.add(product.inputs[0].tensor, product.inputs[0]);
  likeness.add(std::gcd(product.outputs[0].shape.back(), 8));  // The alignment of its columns.
  for (const View& input : std::span(product.inputs).subspan(1)) {
    const bool is_shared = !rewrite.is_constant(input);
    if (is_shared && (!is_integer_product(product) || input.strides.back() != 0))
      return std::nullopt;
    likeness.add(input.dtype, is_shared);
    if (is_shared) likeness.add(input.tensor, slice(input, input.rank() - 1, 0, 1));
  }
  return likeness;
}

std::optional<Key> likeness_for_widening(const Rewrite& rewrite, const Instruction& product) {
  const bool is_matmul = product.opcode == op::matmul || product.opcode == op::block_matmul;
  if (!is_matmul || product.inputs.size() > first_addend(product) + 1) return std::nullopt;
  return likeness_of_product(rewrite, product);
}

std::optional<Key> likeness_for_integers(const Rewrite& rewrite, const Instruction& product) {
  if (product.opcode != op::integer_matmul) return std::nullopt;
  return likeness_of_product(rewrite, product);
}

std::optional<Key> no_likeness(const Rewrite& /*rewrite*/, const Instruction& /*work*/) {
  return std::nullopt;
}

/// Instructions can be batched if they read parts of one shape, of the same tensors or of
/// constants.
std::optional<Key> likeness_for_batching(const Rewrite& rewrite, const Instruction& work) {
  if (!traits_of(work).can_be_batched) return std::nullopt;
  Key likeness = likeness_of(work);
  for (const View& input : work.inputs)
    likeness.add(rewrite.is_constant(input) ? 0 : input.tensor + 1, input.dtype, input.shape);
  return likeness;
}

/// Gives a bias of zeros to a product that lacks only that to be like a sibling, as the one for an
/// attention's keys often does.
void even_out_biases(Rewrite& rewrite) {
  std::map<std::string, DType> bias_types;
  for (const std::size_t inputs : {bias_input + 1, bias_input}) {
    for (const InstructionId id : rewrite.ids()) {
      if (rewrite[id].opcode != op::matmul || rewrite[id].inputs.size() != inputs ||
          !rewrite.defines_temporary(id) || !rewrite.is_constant(rewrite[id].inputs.back()))
        continue;
      Instruction product = rewrite[id];
      const DType last = product.inputs.back().dtype;
      product.inputs.resize(bias_input);
      std::optional<Key> likeness = likeness_of_product(rewrite, product);
      if (!likeness) continue;
      if (inputs > bias_input) {
        bias_types.try_emplace(likeness->take(), last);
      } else if (const auto found = bias_types.find(likeness->take()); found != bias_types.end()) {
        const View zero = rewrite.add_constant(Array({found->second, {}}));
        product.inputs.push_back(broadcast(zero, product.outputs[0].shape));
        rewrite.replace(id, std::move(product));
      }
    }
  }
}

/// Instructions that are alike.
struct Siblings {
  std::set<InstructionId> ids;
  InstructionId uneven_at = 0;  ///< Where they were last found not to be evenly spaced.
};

/// Sorts instructions into siblings, so that none is compared with all other readers of its data.
class SiblingIndex {
 public:
  using Describe = std::optional<Key> (*)(const Rewrite&, const Instruction&);

  SiblingIndex(const Rewrite& rewrite, Describe describe)
      : rewrite_(rewrite), describe_(describe) {}

  /// For an instruction that is new to the index, changed or erased. Those that the pass adds have
  /// the highest ids but may stand anywhere, so they are left out.
  void update(InstructionId id) {
    if (const auto old = siblings_of_.extract(id)) old.mapped()->ids.erase(id);
    if (!rewrite_.is_original(id) || !rewrite_.defines_temporary(id)) return;
    if (rewrite_.is_mutable(rewrite_[id].outputs[0])) return;  // It needs no memory of its own.
    std::optional<Key> likeness = describe_(rewrite_, rewrite_[id]);
    if (!likeness) return;
    Siblings& siblings = by_likeness_[likeness->take()];
    siblings.ids.insert(id);
    siblings_of_[id] = &siblings;
  }

  /// Null unless some come after `id`.
  [[nodiscard]] Siblings* find(InstructionId id) const {
    const auto found = siblings_of_.find(id);
    return found == siblings_of_.end() || *found->second->ids.rbegin() == id ? nullptr
                                                                             : found->second;
  }

 private:
  const Rewrite& rewrite_;
  Describe describe_;
  std::map<std::string, Siblings> by_likeness_;
  std::map<InstructionId, Siblings*> siblings_of_;
};

/// Siblings read the same tensors, apart from constants. So all can run in the place of the first.
class Merger {
 public:
  Merger(Program program, SiblingIndex::Describe to_widen, SiblingIndex::Describe to_batch)
      : rewrite_(std::move(program)),
        to_widen_(rewrite_, to_widen),
        to_batch_(rewrite_, to_batch) {}

  Program run() {
    even_out_biases(rewrite_);
    const std::vector<InstructionId> ids = rewrite_.ids();
    for (const InstructionId id : ids) update_indexes(id);
    for (const InstructionId id : ids) {
      if (can_lead(id) && !widen(id)) batch(id);
    }
    return rewrite_.finish();
  }

 private:
  using Group = std::vector<InstructionId>;

  void update_indexes(InstructionId id) {
    check_interrupt();
    to_widen_.update(id);
    to_batch_.update(id);
  }

  /// Whether it reads a variable, and all of each tensor that it reads is ready in its place.
  [[nodiscard]] bool can_lead(InstructionId id) const {
    const auto is_variable = [&](const View& view) { return !rewrite_.is_constant(view); };
    const auto is_ready = [&](const View& view) {
      return rewrite_.writers(view.tensor).size() <= 1;
    };
    return std::ranges::any_of(rewrite_[id].inputs, is_variable) &&
           std::ranges::all_of(rewrite_[id].inputs, is_ready);
  }

  /// Whether the variables that `first` and its later siblings read are evenly spaced.
  bool are_evenly_spaced(Siblings& siblings, InstructionId first) const {
    const auto is_uneven_at = [&](auto start) {
      const Group three(start, std::ranges::next(start, 3, siblings.ids.end()));
      const std::vector<View>& inputs = rewrite_[*start].inputs;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!rewrite_.is_constant(inputs[i]) && !as_batch(inputs_of(three, i))) return true;
      }
      return false;
    };
    // Each sibling asks in turn, so the search starts with what stopped the one before.
    const auto suspect = siblings.ids.lower_bound(std::max(first, siblings.uneven_at));
    if (suspect != siblings.ids.end() && is_uneven_at(suspect)) return false;
    for (auto id = siblings.ids.find(first); id != siblings.ids.end(); ++id) {
      if (!is_uneven_at(id)) continue;
      siblings.uneven_at = *id;
      return false;
    }
    return true;
  }

  [[nodiscard]] bool runs_backwards(InstructionId one, InstructionId next) const {
    return !std::ranges::equal(
        rewrite_[one].inputs, rewrite_[next].inputs,
        [](const View& a, const View& b) { return a.tensor != b.tensor || a.offset <= b.offset; });
  }

  /// Products of one input with different weights become one product with all their columns.
  bool widen(InstructionId first) {
    const Siblings* siblings = to_widen_.find(first);
    if (siblings == nullptr) return false;
    const Group group(siblings->ids.find(first), siblings->ids.end());
    Instruction wide = rewrite_[first];
    const std::int64_t last = wide.outputs[0].rank() - 1;
    Shape shape = wide.outputs[0].shape;
    shape.back() = 0;
    for (const InstructionId id : group) shape.back() += rewrite_[id].outputs[0].shape.back();
    for (std::size_t i = 1; i < wide.inputs.size(); ++i)
      wide.inputs[i] = widened_input(group, i, shape.back());
    const View result = rewrite_.add_temporary({wide.outputs[0].dtype, shape});
    std::int64_t column = 0;
    substitute(group, std::move(wide), result, [&](const View& own) {
      column += own.shape.back();
      return slice(result, last, column - own.shape.back(), own.shape.back());
    });
    return true;
  }

  [[nodiscard]] std::span<const std::byte> first_element(const View& constant) const {
    const std::size_t width = size_of(constant.dtype);
    return rewrite_.tensor(constant.tensor).value.bytes().subspan(constant.offset * width, width);
  }

  View widened_input(const Group& group, std::size_t input, std::int64_t columns) {
    const Opcode opcode = rewrite_[group[0]].opcode;
    std::vector<View> parts = inputs_of(group, input);
    const std::int64_t last = parts[0].rank() - 1;
    const std::int64_t axis = opcode == op::block_matmul && input <= zeros_input ? 0 : last;
    const auto is_same_number = [&](const View& part) {
      return distinct_elements(part) == 1 && !rewrite_.tensor(part.tensor).varies_with_sizes &&
             std::ranges::equal(first_element(part), first_element(parts[0]));
    };
    // Quantised products are quicker with one zero point or scale than with one for each column.
    if (!rewrite_.is_constant(parts[0]) ||
        (opcode != op::matmul && input > 1 && std::ranges::all_of(parts, is_same_number))) {
      parts[0].shape[axis] = columns;
      parts[0].strides[axis] = 0;
      return parts[0];
    }
    if (opcode != op::integer_matmul || input > 1) return join(group[0], parts, axis);
    // These weights have been laid out along the sum already.
    for (View& part : parts) part = transposed(part);
    return transposed(join(group[0], parts, last - 1));
  }

  /// The same work on evenly spaced parts of the same tensors becomes one batch.
  void batch(InstructionId first) {
    Siblings* siblings = to_batch_.find(first);
    if (siblings == nullptr) return;
    Instruction batched = rewrite_[first];
    // A batch would wait for all parts.
    const auto is_part = [&](const View& view) {
      return rewrite_.arrives_in_parts(view.tensor) && !rewrite_.is_whole(footprint(view));
    };
    if (std::ranges::any_of(batched.inputs, is_part)) return;
    // Libraries take no negative stride, and a backward pass meets siblings last to first.
    const std::set<InstructionId>& ids = siblings->ids;
    const bool reverses = runs_backwards(first, *ids.upper_bound(first));
    if (reverses && batched.opcode == op::matmul &&
        runs_backwards(*ids.rbegin(), *std::next(ids.rbegin())))
      return;
    if (!are_evenly_spaced(*siblings, first)) return;
    Group group(ids.find(first), ids.end());
    if (reverses) std::ranges::reverse(group);

    for (std::size_t i = 0; i < batched.inputs.size(); ++i) {
      std::vector<View> parts = inputs_of(group, i);
      const std::optional<View> even = as_batch(parts);
      for (View& part : parts) part = *as_batch({part});
      batched.inputs[i] = even ? *even : join(first, parts, 0);
    }
    const View own = batched.outputs[0];
    if (batched.attributes.contains(attr::axes.name)) {
      Axes axes = row_axes(rewrite_[first]);
      for (std::int64_t& axis : axes) ++axis;
      attr::axes.set(batched.attributes, axes);
    }
    View stacked = *as_batch({own});
    const Axes order = storage_order(stacked);
    stacked.shape[0] = std::ssize(group);
    const View result = rewrite_.add_temporary(stacked.type(), order);
    std::int64_t index = 0;
    substitute(group, std::move(batched), result, [&](const View& /*own*/) {
      return select_axes(slice(result, 0, index++, 1), other_axes({0}, result.rank()));
    });
  }

  [[nodiscard]] std::vector<View> inputs_of(const Group& group, std::size_t input) const {
    std::vector<View> views;
    for (const InstructionId id : group) views.push_back(rewrite_[id].inputs[input]);
    return views;
  }

  /// Concatenates constants, without spelling out an axis along which all are broadcast.
  View join(InstructionId before, std::vector<View> parts, std::int64_t axis) {
    Shape shape = parts[0].shape;
    for (const std::int64_t other : other_axes({axis}, parts[0].rank())) {
      if (std::ranges::any_of(parts, [&](const View& part) { return part.strides[other] != 0; }))
        continue;
      for (View& part : parts) part.shape[other] = std::min<std::int64_t>(part.shape[other], 1);
    }
    const View joined =
        rewrite_.compute_before(before, op::concat, parts, parts[0].dtype, {attr::axis(axis)});
    shape[axis] = joined.shape[axis];
    return broadcast(joined, shape);
  }

  /// Puts `merged` in the group's place. `part_for` gives each member's part of the result in turn.
  template <class PartFor>
  void substitute(const Group& group, Instruction merged, const View& result, PartFor part_for) {
    merged.outputs = {result};
    rewrite_.insert_before(std::ranges::min(group), std::move(merged));
    for (const InstructionId id : group) {
      const View own = rewrite_[id].outputs[0];
      const View part = part_for(own);
      const Instructions readers = rewrite_.readers(own.tensor);
      if (rewrite_.redirect_readers(own, part)) {
        rewrite_.erase(id);
        for (const InstructionId reader : readers) update_indexes(reader);
      } else {
        rewrite_.replace(id,
                         {op::copy, {part}, {own}, {}, rewrite_[id].name, rewrite_[id].category});
      }
      update_indexes(id);
    }
  }

  Rewrite rewrite_;
  SiblingIndex to_widen_;
  SiblingIndex to_batch_;
};

}  // namespace

Program merge_siblings(Program program) {
  return Merger(std::move(program), likeness_for_widening, likeness_for_batching).run();
}

Program merge_integer_siblings(Program program) {
  return Merger(std::move(program), likeness_for_integers, no_likeness).run();
}

}  // namespace braid::passes
