#include <braid/cuda/kernels/generated.h>

#include <fmt/core.h>

#include <algorithm>

namespace braid::cuda {
namespace {

std::int64_t count_blocks(const View& output) {
  const std::int64_t queries = output.shape.end()[-2];
  return output.size() / (queries * output.shape.back()) * divide_up(queries, 16);
}

KernelPointer make_attention(const Lowering& lowering, std::int64_t warps, bool starts_early) {
  const Instruction& instruction = lowering.instruction;
  const std::span inputs = instruction.inputs;
  const View& output = instruction.outputs[0];
  const std::int64_t queries = output.shape.end()[-2];
  const std::int64_t keys = inputs[1].shape.end()[-2];

  KernelSource source(lowering, "attention");
  source.define_type("T", "float");
  source.define_number("scale", attribute(instruction.attributes, "scale", 1.0));
  source.define_flag("nan_to_zero",
                     attribute<std::int64_t>(instruction.attributes, "nan_to_zero", 0) != 0);
  source.define_index("query_count", queries);
  source.define_index("key_count", keys);
  source.define_type("Queries", source.rows(0, inputs[0], -1));
  source.define_type("Keys", source.rows(1, inputs[1], -1));
  source.define_type("Values", source.rows(2, inputs[2], -1));
  source.define_type("Mask", inputs.size() > 3 ? source.rows(3, inputs[3], -1) : "Absent");
  source.define_type("Output", source.rows(inputs.size(), output, -1));

  if (!starts_early) source.start_late();
  return source.build({.blocks = static_cast<unsigned>(count_blocks(output)),
                       .threads = static_cast<unsigned>(32 * warps)},
                      estimate_us(lowering, kernel_start_us + 1, 1e6));
}

}  // namespace

bool can_run_attention(const Card& card, const Instruction& instruction,
                       const scheduler::KernelOptions& options) {
  constexpr std::int64_t widest = 128;  // What fits in registers.
  const std::span inputs = instruction.inputs;
  const DType dtype = inputs[0].dtype;
  const auto fits = [&](const View& view, std::int64_t multiple) {
    return view.dtype == dtype && view.size() > 0 && view.shape.back() % multiple == 0 &&
           view.shape.back() <= widest;
  };
  return card.has_tensor_cores() &&
         (size_of(dtype) == 2 || (dtype == DType::Float32 && options.allow_tf32)) &&
         fits(inputs[0], 16) && fits(inputs[1], 16) && fits(inputs[2], 8);
}

std::vector<Candidate> attention_candidates(const Lowering& lowering) {
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t keys = lowering.instruction.inputs[1].shape.end()[-2];
  // More warps finish a block sooner, but each costs shared memory and work at the end.
  const bool is_card_full = count_blocks(output) > 4 * lowering.card().multiprocessors;
  const std::int64_t most_warps = is_card_full ? 2 : output.shape.back() > 64 ? 4 : 8;
  const std::int64_t warps = std::min(divide_up(keys, 16), most_warps);

  // Blocks that start early crowd onto the few multiprocessors that the kernel before left empty.
  std::vector<Candidate> candidates;
  for (const bool starts_early : {is_card_full, !is_card_full}) {
    if (starts_early && !lowering.card().has_early_launch()) continue;
    for (std::int64_t count = warps; count > 0 && count >= warps / 2; count /= 2) {
      candidates.push_back({fmt::format("attention:{}:{}", count, starts_early ? "early" : "late"),
                            [&lowering, count, starts_early] {
                              return make_attention(lowering, count, starts_early);
                            }});
    }
  }
  return candidates;
}

}  // namespace braid::cuda
