#include <braid/ir/interrupt.h>
#include <braid/ir/key.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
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

/// Products can be widened together if they have one input, and constants for all the rest.
std::optional<Key> likeness_for_widening(const Rewrite& rewrite, const Instruction& product) {
  if (product.opcode != op::matmul || product.inputs.size() > residual_input) return std::nullopt;
  Key likeness = likeness_of(product);
  likeness.add(product.inputs[0].tensor, product.inputs[0]);
  likeness.add(std::gcd(product.outputs[0].shape.back(), 8));  // The alignment of its columns.
  for (const View& input : std::span(product.inputs).subspan(1)) {
    if (!rewrite.is_constant(input)) return std::nullopt;
    likeness.add(input.dtype);
  }
  return likeness;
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
  explicit Merger(Program program) : rewrite_(std::move(program)) {}

  Program run() {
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
    for (std::size_t i = 1; i < wide.inputs.size(); ++i)
      wide.inputs[i] = join(first, inputs_of(group, i), last);
    Shape shape = wide.outputs[0].shape;
    shape.back() = wide.inputs[1].shape.back();
    const View result = rewrite_.add_temporary({wide.outputs[0].dtype, shape});
    std::int64_t column = 0;
    substitute(group, std::move(wide), result, [&](const View& own) {
      column += own.shape.back();
      return slice(result, last, column - own.shape.back(), own.shape.back());
    });
    return true;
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
  SiblingIndex to_widen_{rewrite_, likeness_for_widening};
  SiblingIndex to_batch_{rewrite_, likeness_for_batching};
};

}  // namespace

Program merge_siblings(Program program) { return Merger(std::move(program)).run(); }

}  // namespace braid::passes
