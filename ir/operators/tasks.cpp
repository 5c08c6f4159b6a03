// A user's own work, of which only the reads and writes are known.

#include <braid/ir/operators/definitions.h>
#include <braid/ir/require.h>

namespace braid {
namespace {

/// The caller says what a task writes, so there is nothing to infer.
std::vector<TensorType> infer_task(const Instruction& instruction) {
  const bool is_on_host = instruction.opcode == op::host_task;
  BRAID_REQUIRE(is_on_host ? instruction.host_task && *instruction.host_task
                           : instruction.device_task != nullptr,
                "it has no function to call");
  std::vector<TensorType> types;
  for (const View& output : instruction.outputs) types.push_back(output.type());
  return types;
}

}  // namespace

namespace definitions {

// clang-format off
const Operator host_task = {Family::HostTask, 0, many, {}, Sensitive, Steady, NoRule, infer_task};
const Operator device_task =
    {Family::DeviceTask, 0, many, {}, Sensitive, Steady, NoRule, infer_task};
// clang-format on

}  // namespace definitions
}  // namespace braid
