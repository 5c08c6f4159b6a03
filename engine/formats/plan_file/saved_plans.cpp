#include <braid/engine/formats/plan_file/saved_plans.h>
#include <braid/engine/runtime/signature.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>

namespace braid::plan_file {
namespace {

bool takes(const SavedPlan& plan, const std::string& name, const Array& value) {
  const NamedArrays& pinned = plan.specialisation.pinned;
  if (pinned.contains(name)) return pinned.at(name) == value;
  return std::ranges::any_of(plan.program().inputs, [&](TensorId id) {
    return plan.program().tensors[id].name == name &&
           plan.program().tensors[id].type == value.type();
  });
}

/// Whether the plan has this size under that name, or at the axis that "INPUT:AXIS" names.
bool has_size(const SavedPlan& plan, const std::string& name, std::int64_t size) {
  const Dims& dims = plan.specialisation.dims;
  if (dims.contains(name)) return dims.at(name) == size;
  for (const TensorId id : plan.program().inputs) {
    const Tensor& input = plan.program().tensors[id];
    for (std::size_t axis = 0; axis < input.type.shape.size(); ++axis) {
      if (axis_name(input.name, axis) == name) return input.type.shape[axis] == size;
    }
  }
  return false;
}

/// "(x float32[1, 3], batch=1) or ..."
std::string describe(const std::vector<SavedPlan>& plans) {
  std::vector<std::string> all;
  for (const SavedPlan& plan : plans) {
    std::vector<std::string> parts;
    for (const TensorId id : plan.program().inputs) {
      const Tensor& input = plan.program().tensors[id];
      const bool is_pinned = plan.specialisation.pinned.contains(input.name);
      parts.push_back(fmt::format("{} {}{}", input.name, to_string(input.type),
                                  is_pinned ? " of one value" : ""));
    }
    for (const auto& [name, size] : plan.specialisation.dims)
      parts.push_back(fmt::format("{}={}", name, size));
    all.push_back(fmt::format("({})", fmt::join(parts, ", ")));
  }
  return fmt::format("{}", fmt::join(all, " or "));
}

}  // namespace

SavedPlans::SavedPlans(const std::filesystem::path& path, const Dims& dims) : plans_(read(path)) {
  const std::string held = describe(plans_);
  const auto has_other_sizes = [&](const SavedPlan& plan) {
    return !std::ranges::all_of(
        dims, [&](const auto& dim) { return has_size(plan, dim.first, dim.second); });
  };
  is_whole_ = std::erase_if(plans_, has_other_sizes) == 0;
  BRAID_REQUIRE(!plans_.empty(), "{}: it has no plan for those sizes, only for {}", path.string(),
                held);
}

const SavedPlan& SavedPlans::find(const NamedArrays& inputs) const {
  const auto found = std::ranges::find_if(plans_, [&](const SavedPlan& plan) {
    return std::ranges::all_of(
        inputs, [&](const auto& input) { return takes(plan, input.first, input.second); });
  });
  if (found != plans_.end()) return *found;
  BRAID_REQUIRE(plans_.size() == 1, "no saved plan takes these inputs; there are plans for {}",
                describe(plans_));
  return plans_.front();
}

}  // namespace braid::plan_file
