#include <braid/engine/formats/plan_file/saved_plans.h>
#include <braid/engine/runtime/signature.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace braid::plan_file {
namespace {

using Side = std::vector<SizedPort> Heading::*;

/// The values that each open size has.
using HeldSizes = std::map<std::string, std::set<std::int64_t>>;

bool takes(const Heading& plan, const InputTypes& types, const NamedArrays& values) {
  const auto has_type = [&](const InputTypes::value_type& given) {
    const auto input = std::ranges::find(plan.inputs, given.first, &SizedPort::name);
    return input != plan.inputs.end() && input->type == given.second;
  };
  const auto has_value = [&](const NamedArrays::value_type& pin) {
    return !values.contains(pin.first) || values.at(pin.first) == pin.second;
  };
  return std::ranges::all_of(types, has_type) &&
         std::ranges::all_of(plan.specialisation.pinned, has_value);
}

/// Whether the plan has this size under that name, or at the axis that "INPUT:AXIS" names.
bool has_size(const Heading& plan, const std::string& name, std::int64_t size) {
  const Dims& dims = plan.specialisation.dims;
  if (dims.contains(name)) return dims.at(name) == size;
  for (const SizedPort& input : plan.inputs) {
    for (std::size_t axis = 0; axis < input.type.shape.size(); ++axis) {
      if (axis_name(input.name, axis) == name) return input.type.shape[axis] == size;
    }
  }
  return false;
}

bool has_sizes(const Heading& plan, const Dims& dims) {
  return std::ranges::all_of(
      dims, [&](const auto& dim) { return has_size(plan, dim.first, dim.second); });
}

/// The sizes to show by name. A module's are only numbered, and "0" would be read as a size.
Dims named_sizes(const Heading& plan) {
  Dims dims = plan.specialisation.dims;
  std::erase_if(dims, [](const auto& dim) {
    return dim.first.find_first_not_of("0123456789") == std::string::npos;
  });
  return dims;
}

/// The model's own name for an axis that has one of `sizes` in each plan, or else `fallback`.
std::string name_for(const std::vector<StoredPlan>& plans, const Shape& sizes,
                     std::string fallback) {
  for (const auto& dim : named_sizes(plans.front().heading)) {
    const auto agrees = [&](const StoredPlan& plan, std::int64_t size) {
      return has_size(plan.heading, dim.first, size);
    };
    if (std::equal(plans.begin(), plans.end(), sizes.begin(), agrees)) return dim.first;
  }
  return fallback;
}

/// What a port of the first plan is in them all.
Port merge(const std::vector<StoredPlan>& plans, Side side, const SizedPort& first,
           HeldSizes& held) {
  Port port{first.name, first.type.dtype};
  std::vector<Shape> axes(first.type.shape.size());
  bool has_shape = true;
  for (const StoredPlan& plan : plans) {
    const std::vector<SizedPort>& ports = plan.heading.*side;
    const auto own = std::ranges::find(ports, first.name, &SizedPort::name);
    if (own != ports.end() && own->type.dtype != first.type.dtype) port.dtype.reset();
    has_shape = has_shape && own != ports.end() && own->type.shape.size() == axes.size();
    for (std::size_t axis = 0; has_shape && axis < axes.size(); ++axis)
      axes[axis].push_back(own->type.shape[axis]);
  }
  if (!has_shape) return port;
  std::vector<Size>& shape = port.shape.emplace();
  for (const Shape& sizes : axes) {
    if (std::ranges::count(sizes, sizes[0]) == std::ssize(sizes)) {
      shape.emplace_back(sizes[0]);
      continue;
    }
    const std::string name = name_for(plans, sizes, axis_name(first.name, shape.size()));
    held[name].insert(sizes.begin(), sizes.end());
    shape.emplace_back(name);
  }
  return port;
}

std::vector<Port> merge(const std::vector<StoredPlan>& plans, Side side, HeldSizes& held) {
  std::vector<Port> ports;
  for (const SizedPort& port : plans.front().heading.*side)
    ports.push_back(merge(plans, side, port, held));
  return ports;
}

/// Calls `visit` with "TENSOR:AXIS" and the size's name.
template <class Ports, class Visit>
void for_each_open_size(Ports& ports, Visit visit) {
  for (auto& port : ports) {
    for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
      if (auto* name = std::get_if<std::string>(&(*port.shape)[axis]))
        visit(axis_name(port.name, axis), *name);
    }
  }
}

/// "1,4..512"
std::string describe_values(const std::set<std::int64_t>& values) {
  std::vector<std::string> runs;
  for (auto at = values.begin(); at != values.end();) {
    const std::int64_t low = *at;
    std::int64_t high = low;
    while (++at != values.end() && *at - 1 == high) ++high;
    runs.push_back(low == high ? fmt::to_string(low) : fmt::format("{}..{}", low, high));
  }
  return fmt::format("{}", fmt::join(runs, ","));
}

/// "(x float32[1, 3], batch=1)"
std::string describe_one(const Heading& plan) {
  std::vector<std::string> parts;
  for (const SizedPort& input : plan.inputs) {
    const bool is_pinned = plan.specialisation.pinned.contains(input.name);
    parts.push_back(fmt::format("{} {}{}", input.name, to_string(input.type),
                                is_pinned ? " of one value" : ""));
  }
  if (const Dims dims = named_sizes(plan); !dims.empty()) parts.push_back(to_string(dims));
  return fmt::format("({})", fmt::join(parts, ", "));
}

/// Each of a few plans, or else "(x float32[batch, 3], batch=1..32)".
std::string describe(const std::vector<StoredPlan>& plans) {
  constexpr std::size_t most_listed = 8;
  std::vector<std::string> parts;
  if (plans.size() <= most_listed) {
    for (const StoredPlan& plan : plans) parts.push_back(describe_one(plan.heading));
    return fmt::format("{}", fmt::join(parts, " or "));
  }
  HeldSizes held;
  for (const Port& input : merge(plans, &Heading::inputs, held)) {
    const bool is_pinned = plans.front().heading.specialisation.pinned.contains(input.name);
    parts.push_back(fmt::format("{} {}{}", input.name, describe_type(input),
                                is_pinned ? " of some values" : ""));
  }
  double combinations = 1;
  for (const auto& [name, values] : held) {
    parts.push_back(fmt::format("{}={}", name, describe_values(values)));
    combinations *= static_cast<double>(values.size());
  }
  const bool has_all = combinations <= static_cast<double>(plans.size());
  return fmt::format("{}({})", has_all ? "" : "some combinations of ", fmt::join(parts, ", "));
}

}  // namespace

SavedPlans::SavedPlans(const std::filesystem::path& path, const Dims& dims) {
  Contents contents = read(path);
  plans_ = std::move(contents.plans);
  size_names_ = std::move(contents.size_names);
  const auto is_unwanted = [&](const StoredPlan& plan) { return !has_sizes(plan.heading, dims); };
  BRAID_REQUIRE(!std::ranges::all_of(plans_, is_unwanted),
                "{}: it has no plan for those sizes, only for {}", path.string(), describe(plans_));
  is_whole_ = std::erase_if(plans_, is_unwanted) == 0;
}

const StoredPlan& SavedPlans::find(const InputTypes& types, const NamedArrays& values) const {
  const auto found = std::ranges::find_if(
      plans_, [&](const StoredPlan& plan) { return takes(plan.heading, types, values); });
  if (found != plans_.end()) return *found;
  if (plans_.size() == 1 && !takes(plans_.front().heading, types, {})) return plans_.front();
  std::vector<std::string> given;
  for (const auto& [name, type] : types) {
    NamedArrays value;
    if (values.contains(name)) value[name] = values.at(name);
    const bool is_known = std::ranges::any_of(
        plans_, [&](const StoredPlan& plan) { return takes(plan.heading, {}, value); });
    given.push_back(
        fmt::format("{} {}{}", name, to_string(type), is_known ? "" : " of another value"));
  }
  fail("no saved plan takes these inputs ({}); there are plans for {}", fmt::join(given, ", "),
       describe(plans_));
}

const StoredPlan& SavedPlans::find(const Dims& sizes) const {
  const auto found = std::ranges::find_if(
      plans_, [&](const StoredPlan& plan) { return has_sizes(plan.heading, sizes); });
  BRAID_REQUIRE(found != plans_.end(), "no saved plan has {}; there are plans for {}",
                to_string(sizes), describe(plans_));
  return *found;
}

std::vector<Port> SavedPlans::inputs() const {
  HeldSizes unused;
  return merge(plans_, &Heading::inputs, unused);
}

std::vector<Port> SavedPlans::outputs() const {
  HeldSizes unused;
  std::vector<Port> ports = merge(plans_, &Heading::outputs, unused);
  for_each_open_size(ports, [&](const std::string& axis, std::string& name) {
    if (size_names_.contains(axis)) name = size_names_.at(axis);
  });
  return ports;
}

SizeNames size_names_for(const std::vector<StoredPlan>& plans, const std::vector<Port>& outputs) {
  SizeNames declared;
  for_each_open_size(outputs, [&](const std::string& axis, const std::string& name) {
    if (name != axis) declared[axis] = name;
  });
  HeldSizes unused;
  const std::vector<Port> shown = merge(plans, &Heading::outputs, unused);
  SizeNames names;
  for_each_open_size(shown, [&](const std::string& axis, const std::string& name) {
    if (declared.contains(axis) && declared[axis] != name) names[axis] = declared[axis];
  });
  return names;
}

}  // namespace braid::plan_file
