#include <braid/ir/require.h>
#include <braid/scheduler/execution/scalars.h>

#include <algorithm>
#include <cmath>

namespace braid::scheduler {

namespace {

Array value_for(std::string_view name, DType dtype, double value) {
  constexpr double exact_below = 0x1p53;
  Array array = Array::from_doubles({dtype, {}}, {value});
  BRAID_REQUIRE(
      is_floating(dtype) || (array.to_doubles()[0] == value && std::fabs(value) < exact_below),
      "the scalar '{}' is {}, and cannot be given {} exactly", name, to_string(dtype), value);
  return array;
}

}  // namespace

Scalars::Scalars(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    const auto add = [this](const std::string& name, const Array& value) {
      BRAID_REQUIRE(values_.try_emplace(name, value).first->second == value,
                    "two scalars are named '{}', but differ in type or first value", name);
    };
    for (const auto& body : instruction.bodies) {
      const Scalars inner(*body);
      for (const auto& [name, value] : inner.values_) add(name, value);
    }
    if (!instruction.device_task) continue;
    for (const Scalar& scalar : instruction.device_task->scalars)
      add(scalar.name, value_for(scalar.name, scalar.dtype, scalar.initial));
  }
}

bool Scalars::set(std::string_view name, double value) {
  const auto found = values_.find(name);
  BRAID_REQUIRE(found != values_.end(), "there is no scalar named '{}'", name);
  const Array fresh = value_for(name, found->second.dtype(), value);
  if (fresh == found->second) return false;
  std::ranges::copy(fresh.bytes(), found->second.bytes().begin());
  return true;
}

}  // namespace braid::scheduler
