#include <braid/cpu/costs.h>
#include <braid/cpu/kernel.h>
#include <braid/cpu/products/activation.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/require.h>

#include <utility>

namespace braid::cpu {
namespace {

KernelPointer make_for_family(const Instruction& instruction) {
  const auto named = [&](const char* name, KernelPointer (*make)(const Instruction&)) {
    KernelPointer kernel = make(instruction);
    if (kernel->name.empty()) kernel->name = name;
    return kernel;
  };
  // clang-format off
  switch (family_of(instruction)) {
    case Family::Elementwise: return named("elementwise", make_elementwise);
    case Family::Concat: return named("concat", make_concat);
    case Family::Pad: return named("pad", make_pad);
    case Family::Matmul: return named("matmul", make_matmul);
    case Family::Attention: return named("attention", make_attention);
    case Family::Conv: return named("conv", make_conv);
    case Family::IntegerMatmul: return named("integer_matmul", make_integer_matmul);
    case Family::IntegerConv: return named("integer_conv", make_integer_conv);
    case Family::BlockMatmul: return named("block_matmul", make_block_matmul);
    case Family::Pool: return named("pool", make_pool);
    case Family::RoiAlign: return named("roi_align", make_roi_align);
    case Family::Reduce: return named("reduce", make_reduce);
    case Family::Normalize: return named("normalize", make_normalize);
    case Family::Scan: return named("scan", make_scan);
    case Family::TopK: return named("top_k", make_top_k);
    case Family::Sample: return named("sample", make_sample);
    case Family::Gather: return named("gather", make_gather);
    case Family::Scatter: return named("scatter", make_scatter);
    case Family::Selection: return named("selection", make_selection);
    case Family::NormedMatmul:
    case Family::CachedAttention:
    case Family::Control:
    case Family::HostTask:
    case Family::DeviceTask: break;
  }
  // clang-format on
  fail("{} has no kernel", to_string(instruction.opcode));
}

}  // namespace

std::size_t Kernel::reserve(std::int64_t count, DType dtype) {
  constexpr std::size_t cache_line = 64;
  const std::size_t lines = (count * size_of(dtype) + cache_line - 1) / cache_line;
  return std::exchange(scratch_bytes, scratch_bytes + lines * cache_line);
}

bool has_own_kernel(const Instruction& compound) {
  if (is_integer_product(compound)) return true;
  if (is_for_gpus(compound)) return false;
  if (compound.opcode == op::block_matmul) return true;
  const bool is_single = arithmetic_type(compound) == DType::Float32;
  if (compound.opcode == op::attention) return is_single;
  return activation_of(compound) != Activation::Other ||
         (is_single && ActivationLoop::takes(compound.epilogue));
}

KernelPointer make_kernel(const Instruction& instruction) {
  if (is_compound(instruction) && !has_own_kernel(instruction)) return make_compound(instruction);
  KernelPointer kernel = make_for_family(instruction);
  if (kernel->cost_us == 0) kernel->cost_us = plain_cost_us(instruction);
  return kernel;
}

}  // namespace braid::cpu
