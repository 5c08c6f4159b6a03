#include <braid/cpu/kernel.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <array>
#include <utility>

namespace braid::cpu {
namespace {

struct FamilyEntry {
  Family family;
  const char* name;
  KernelPointer (*make)(const Instruction&);
  double operations_per_us;  ///< Roughly, on one core. Only the ratios matter to a plan.
};

constexpr std::array<FamilyEntry, 12> families = {{
    {Family::Elementwise, "elementwise", make_elementwise, 5e3},
    {Family::Concat, "concat", make_concat, 1e4},
    {Family::Pad, "pad", make_pad, 5e3},
    {Family::Matmul, "matmul", make_matmul, 1.3e5},
    {Family::Conv, "conv", make_conv, 1.2e5},
    {Family::Pool, "pool", make_pool, 1e4},
    {Family::Reduce, "reduce", make_reduce, 3e3},
    {Family::Normalize, "normalize", make_normalize, 2e3},
    {Family::Scan, "scan", make_scan, 1e3},
    {Family::TopK, "top_k", make_top_k, 2e2},
    {Family::Gather, "gather", make_gather, 1e3},
    {Family::Scatter, "scatter", make_scatter, 1e3},
}};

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
  const auto* entry = std::ranges::find(families, family_of(instruction), &FamilyEntry::family);
  BRAID_REQUIRE(entry != families.end(), "{} has no kernel", instruction.opcode);
  KernelPointer kernel = entry->make(instruction);
  if (kernel->name.empty()) kernel->name = entry->name;
  const Work work = work_of(instruction);
  kernel->cost_us =
      launch_us + work.operations / entry->operations_per_us + work.bytes / bytes_per_us;
  return kernel;
}

}  // namespace braid::cpu
