#include <braid/ir/array_view.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/require.h>
#include <braid/ir/training/optimiser.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/training/start.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <set>

namespace braid::training {
namespace {

/// "NAME" for "KIND/NAME".
std::string_view name_in(std::string_view key) { return key.substr(key.find('/') + 1); }

/// The weights that only the file's records show to be parameters. A stored run may have been
/// made without them, so their moments may start now.
std::set<std::string, std::less<>> recorded_only(const Program& forward) {
  std::set<std::string, std::less<>> names;
  for (const NamedConstant& constant : named_constants(forward)) {
    const Origin* origin = find_origin(forward, constant.tensors[0]);
    const Array& value = forward.tensors[constant.tensors[0]].value;
    if (origin != nullptr &&
        (origin->is_recovered || value.size() == 1 || !passes::magnitude_of(value).is_finite)) {
      names.insert(constant.name);
    }
  }
  return names;
}

}  // namespace

bool is_whole(const Snapshot& snapshot) {
  return std::ranges::any_of(
      snapshot, [](const auto& entry) { return !entry.first.starts_with(parameter_prefix); });
}

void check_start(const Snapshot& start, const std::vector<Slot>& slots, const Program& forward,
                 const Settings& settings) {
  if (!is_whole(start)) return;
  const auto optional = recorded_only(forward);
  std::set<std::string_view> known;
  for (const Slot& slot : slots) {
    known.insert(slot.key);
    const auto entry = start.find(slot.key);
    BRAID_REQUIRE(entry != start.end() || optional.contains(name_in(slot.key)),
                  "the snapshot has no '{}'; was it made with other settings, or another model?",
                  slot.key);
    if (entry == start.end()) continue;
    const TensorType& type = entry->second.type();
    BRAID_REQUIRE(
        type.shape == slot.view.shape && is_floating(type.dtype) == is_floating(slot.view.dtype),
        "'{}' must be {}, but the snapshot has {}", slot.key, to_string(slot.view.type()),
        to_string(type));
  }
  // A part of a step has no use for the optimiser's state, and frozen parameters have no slot.
  if (settings.until != Category::Optimisation) return;
  const std::vector<std::string> kinds = kept_kinds(settings);
  for (const auto& [key, value] : start) {
    if (known.contains(key) || key.starts_with(parameter_prefix) || key == tuning_key) continue;
    // A stored run may have trained what is no parameter. Its value stays, and its moments go.
    const bool is_moment = std::ranges::count(kinds, key.substr(0, key.find('/'))) > 0;
    BRAID_REQUIRE(is_moment && (optional.contains(name_in(key)) ||
                                !matches_any(settings.frozen, name_in(key))),
                  "this step has no use for '{}'; was the snapshot made with other settings?", key);
  }
}

void load(Program& program, const std::vector<Slot>& slots, const Snapshot& values) {
  std::map<std::string, Array*> state;
  for (Tensor& tensor : program.tensors) {
    if (tensor.role == Role::State) state[tensor.name] = &tensor.value;
  }
  for (const Slot& slot : slots) {
    const auto entry = values.find(slot.key);
    if (entry == values.end()) continue;
    const Array value = entry->second.converted(slot.view.dtype);
    Array& target = *state.at(slot.state);
    if (target.type() == value.type() && is_contiguous(slot.view)) {
      target = value;  // The forward program's own state shares its elements with the caller's.
    } else {
      copy_elements(value, whole_view(0, value.type()), target, slot.view);
    }
  }
  for (const auto& [name, value] : state) {
    const auto half = state.find(name + "/half");
    if (half != state.end() && name.starts_with("training/"))
      *half->second = value->converted(half->second->dtype());
  }
}

}  // namespace braid::training
