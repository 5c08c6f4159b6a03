#include <braid/cpu/kernel.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>

#include <utility>

namespace braid::cpu {
namespace {

struct FamilyEntry {
  const char* name;
  KernelPointer (*make)(const Instruction&);
  double operations_per_us;  ///< Roughly, on one core. Only the ratios matter to a plan.
};

FamilyEntry entry_for(const Instruction& instruction) {
  // clang-format off
  switch (family_of(instruction)) {
    case Family::Elementwise: return {"elementwise", make_elementwise, 5e3};
    case Family::Concat: return {"concat", make_concat, 1e4};
    case Family::Pad: return {"pad", make_pad, 5e3};
    case Family::Matmul: return {"matmul", make_matmul, 1.3e5};
    case Family::Conv: return {"conv", make_conv, 1.2e5};
    case Family::Pool: return {"pool", make_pool, 1e4};
    case Family::Reduce: return {"reduce", make_reduce, 3e3};
    case Family::Normalize: return {"normalize", make_normalize, 2e3};
    case Family::Scan: return {"scan", make_scan, 1e3};
    case Family::TopK: return {"top_k", make_top_k, 2e2};
    case Family::Gather: return {"gather", make_gather, 1e3};
    case Family::Scatter: return {"scatter", make_scatter, 1e3};
    case Family::Attention:
    case Family::HostTask:
    case Family::DeviceTask: break;
  }
  // clang-format on
  fail("{} has no kernel", to_string(instruction.opcode));
}

constexpr double launch_us = 0.1;
constexpr double bytes_per_us = 4e4;

}  // namespace

std::size_t Kernel::reserve(std::int64_t count, DType dtype) {
  constexpr std::size_t cache_line = 64;
  const std::size_t lines = (count * size_of(dtype) + cache_line - 1) / cache_line;
  return std::exchange(scratch_bytes, scratch_bytes + lines * cache_line);
}

KernelPointer make_kernel(const Instruction& instruction) {
  if (is_compound(instruction)) return make_compound(instruction);
  const FamilyEntry entry = entry_for(instruction);
  KernelPointer kernel = entry.make(instruction);
  if (kernel->name.empty()) kernel->name = entry.name;
  const Work work = work_of(instruction);
  kernel->cost_us =
      launch_us + work.operations / entry.operations_per_us + work.bytes / bytes_per_us;
  return kernel;
}

}  // namespace braid::cpu
