#include <braid/ir/require.h>
#include <braid/scheduler/scalars.h>

#include <algorithm>

namespace braid::scheduler {

Scalars::Scalars(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    if (!instruction.device_task) continue;
    for (const Scalar& scalar : instruction.device_task->scalars) {
      const Array value = Array::from_doubles({scalar.dtype, {}}, {scalar.initial});
      BRAID_REQUIRE(values_.try_emplace(scalar.name, value).first->second == value,
                    "two scalars are named '{}', but differ in type or first value", scalar.name);
    }
  }
}

bool Scalars::set(std::string_view name, double value) {
  const auto found = values_.find(name);
  BRAID_REQUIRE(found != values_.end(), "there is no scalar named '{}'", name);
  const Array fresh = Array::from_doubles(found->second.type(), {value});
  if (fresh == found->second) return false;
  std::ranges::copy(fresh.bytes(), found->second.bytes().begin());
  return true;
}

}  // namespace braid::scheduler
