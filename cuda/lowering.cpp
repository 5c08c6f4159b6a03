#include <braid/cuda/kernels/blocks/blocking.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/lowering.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

namespace braid::cuda {
namespace {

template <KernelPointer (*Make)(const Lowering&)>
std::vector<Candidate> only(const Lowering& lowering) {
  return {{"only", [&lowering] { return Make(lowering); }}};
}

/// The direct kernel has prologues too. It is worth having to save a launch where the sums are too
/// short for the tensor cores, and the card has room for all results at once.
bool suits_direct_kernel(const Card& card, const Instruction& matmul) {
  return matmul.inputs[0].shape.back() < 16 &&
         matmul.outputs[0].size() <= std::int64_t{128} * card.multiprocessors;
}

/// Each block of the kernel for few rows repeats the prologue, which is dear if there are many.
bool has_cheap_prologue(const Instruction& matmul) {
  const auto is_cheap = [](const Expression::Step& step) {
    return step.opcode == op::copy || step.opcode == op::add || step.opcode == op::mul ||
           step.opcode == op::relu;
  };
  return matmul.inputs[1].type().bytes() <= 8 << 20 ||
         std::ranges::all_of(expression_on(matmul, 0).steps, is_cheap);
}

KernelPointer build(const Candidate& candidate) {
  KernelPointer kernel;
  try {
    kernel = candidate.build();
  } catch (const DoesNotFit&) {
    return nullptr;
  }
  if (!kernel) return nullptr;
  kernel->choice = candidate.name;
  // Until it is measured: on an H100, a kernel of this length fills about half of what it spans.
  constexpr double half_full_us = 5.5;
  const double span = kernel->share > 0 ? kernel->share : 1;
  kernel->share = span * kernel->cost_us / (kernel->cost_us + half_full_us);
  return kernel;
}

}  // namespace

std::int64_t Lowering::typical(std::int64_t size) const {
  if (!has_open_sizes()) return size;
  const auto power = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(size));
  return 4 * size <= 3 * power ? 3 * power / 4 : power;
}

std::int64_t Lowering::factor_of(std::int64_t number) const {
  if (options.open_sizes != OpenSizes::Any) return std::gcd(number, 16);
  return number % 4 == 0 ? std::gcd(number, 8) : 1;
}

std::vector<Candidate> candidates_for(const Lowering& lowering) {
  // clang-format off
  switch (family_of(lowering.instruction)) {
    case Family::Attention: return attention_candidates(lowering);
    case Family::CachedAttention: return split_candidates(lowering);
    case Family::Concat: return only<make_concat>(lowering);
    case Family::Conv: return conv_candidates(lowering);
    case Family::DeviceTask: return only<make_callback>(lowering);
    case Family::Elementwise: return only<make_elementwise>(lowering);
    case Family::Gather: return only<make_gather>(lowering);
    case Family::Matmul: return matmul_candidates(lowering);
    case Family::NormedMatmul: return pipelined_candidates(lowering);
    case Family::Normalize: return only<make_normalize>(lowering);
    case Family::Pad: return only<make_pad>(lowering);
    case Family::Pool: return only<make_pool>(lowering);
    case Family::Reduce: return only<make_reduce>(lowering);
    case Family::RoiAlign: return only<make_roi_align>(lowering);
    case Family::Sample: return only<make_sample>(lowering);
    case Family::Scan: return only<make_scan>(lowering);
    case Family::Scatter: return only<make_scatter>(lowering);
    case Family::TopK: return only<make_top_k>(lowering);
    case Family::BlockMatmul: return block_matmul_candidates(lowering);
    case Family::IntegerConv:
    case Family::IntegerMatmul: return integer_candidates(lowering);
    case Family::Selection: return only<make_selection>(lowering);
    case Family::Control:
    case Family::HostTask: break;
  }
  // clang-format on
  return {};
}

bool runs_compound(const Card& card, const Instruction& instruction,
                   const scheduler::KernelOptions& options) {
  const Family family = family_of(instruction);
  if (family == Family::CachedAttention) return can_split_attention(card, instruction, options);
  if (family == Family::NormedMatmul) return can_pipeline(card, instruction);
  if (!is_wrapped(instruction))
    return family != Family::Attention || can_run_attention(card, instruction, options);
  if (is_integer_product(instruction)) return instruction.prologues.empty();
  if (arithmetic_type(core_of(instruction)) != DType::Float32) return false;
  if (family == Family::Reduce || family == Family::Normalize) return true;
  if (family == Family::Attention) {
    return instruction.prologues.empty() && is_eight_bit(instruction.outputs[0].dtype) &&
           can_run_attention(card, instruction, options);
  }
  if (is_product(instruction) && instruction.epilogue.inputs > 1) return false;
  if (family == Family::BlockMatmul)
    return suits_blocks(card, instruction) && has_cheap_prologue(instruction);
  if (family == Family::Matmul) {
    return (suits_matvec(card, instruction) && has_cheap_prologue(instruction)) ||
           (has_norm_or_gate(instruction) ? suits_pipelined_epilogue(card, instruction)
                                          : suits_direct_kernel(card, instruction));
  }
  // A window reads each element many times, and would repeat the prologue as often.
  const auto is_cheap = [](const auto& entry) { return is_relu(entry.second); };
  return std::ranges::all_of(instruction.prologues, is_cheap) &&
         (family == Family::Pool || is_depthwise(instruction));
}

std::vector<std::string> worth_timing(const std::vector<Candidate>& candidates) {
  constexpr std::size_t most_of_a_kind = 7;  // Each takes a third of a second to compile.
  std::vector<std::string> names;
  std::map<std::string, std::size_t> counts;
  for (const Candidate& candidate : candidates) {
    const std::string kind = candidate.name.substr(0, candidate.name.find(':'));
    if (!candidate.is_last_resort && ++counts[kind] <= most_of_a_kind)
      names.push_back(candidate.name);
  }
  return names;
}

KernelPointer build_named(const std::vector<Candidate>& candidates, std::string_view name) {
  const auto named = std::ranges::find(candidates, name, &Candidate::name);
  return named == candidates.end() ? nullptr : build(*named);
}

KernelPointer build_first(const std::vector<Candidate>& candidates) {
  for (const Candidate& candidate : candidates) {
    if (KernelPointer kernel = build(candidate)) return kernel;
  }
  fail<UnsupportedError>("no CUDA kernel can run it");
}

KernelPointer build_chosen(Lowering lowering) {
  lowering.lists_all = false;
  const std::vector<Candidate> candidates = candidates_for(lowering);
  if (KernelPointer kernel = build_named(candidates, lowering.options.choice)) return kernel;
  return build_first(candidates);
}

double estimate_us(const Lowering& lowering, double fixed_us, double operations_per_us) {
  const Work work = work_of(lowering.instruction);
  const Card& card = lowering.card();
  // No kernel gets more than about three quarters of the tensor cores' peak.
  const double reachable_per_us = 0.75 * card.operations_per_cycle() * Card().cycles_per_us;
  const double computing_us =
      work.operations / (std::min(operations_per_us, reachable_per_us) * card.multiprocessors);
  return card.on_chip_us(fixed_us) +
         std::max(work.bytes / card.bytes_per_us, card.on_chip_us(computing_us));
}

}  // namespace braid::cuda
