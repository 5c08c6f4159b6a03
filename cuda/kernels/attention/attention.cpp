#include <braid/cuda/kernels/attention/attention.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>

namespace braid::cuda {
namespace {

bool suits_warps(const Card& card, const Instruction& attention,
                 const scheduler::KernelOptions& options) {
  const std::span inputs = attention.inputs;
  return inputs[0].dtype == inputs[1].dtype && inputs[0].size() > 0 &&
         fits_warps(card, inputs[0].shape.end()[-2], inputs[1], inputs[2], options);
}

KernelPointer make_for_warps(const Lowering& lowering, std::int64_t warps, bool starts_early) {
  const bool is_3xtf32 = factors_of(lowering) == Factors::ThreeTf32;
  KernelSource source = begin_attention(lowering, "attention/attention", 16);
  source.define_flag("is_3xtf32", is_3xtf32);
  if (!starts_early) source.start_late();
  return source.build({.blocks = static_cast<unsigned>(count_bands(lowering, 16)),
                       .threads = static_cast<unsigned>(32 * warps)},
                      estimate_us(lowering, kernel_start_us + 1, is_3xtf32 ? 2.5e5 : 1e6));
}

std::vector<Candidate> candidates_for_warps(const Lowering& lowering) {
  if (!suits_warps(lowering.card(), lowering.instruction, lowering.options)) return {};
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t keys = lowering.instruction.inputs[1].shape.end()[-2];
  // More warps finish a block sooner, but each costs shared memory and work at the end.
  const bool is_card_full = count_bands(lowering, 16) > 4 * lowering.card().multiprocessors;
  const std::int64_t most_warps = is_card_full ? 2 : output.shape.back() > 64 ? 4 : 8;
  const std::int64_t warps = std::min(divide_up(lowering.typical(keys), 16), most_warps);

  // Blocks that start early crowd onto the few multiprocessors that the kernel before left empty.
  std::vector<Candidate> candidates;
  for (const bool starts_early : {is_card_full, !is_card_full}) {
    if (starts_early && !lowering.card().has_early_launch()) continue;
    for (std::int64_t count = warps; count > 0 && count >= warps / 2; count /= 2) {
      candidates.push_back({fmt::format("attention:{}:{}", count, starts_early ? "early" : "late"),
                            [&lowering, count, starts_early] {
                              return make_for_warps(lowering, count, starts_early);
                            }});
    }
  }
  return candidates;
}

/// cuDNN compiles a kernel for each size, which pays only on long sequences.
bool suits_library(const Lowering& lowering) {
  const Instruction& attention = lowering.instruction;
  return attention.inputs.size() == mask_input && size_of(attention.inputs[0].dtype) == 2 &&
         attention.inputs[0].shape.end()[-2] > 64 && attention.inputs[1].shape.end()[-2] >= 512 &&
         attribute(attention, attr::scale) > 0 && !attribute(attention, attr::causal) &&
         !attribute(attention, attr::nan_to_zero) && attribute(attention, attr::softcap) == 0 &&
         !lowering.has_open_sizes();
}

}  // namespace

void define_softmax(KernelSource& source, const Instruction& attention, const View& queries,
                    const View& keys) {
  source.define_type("T", "float");
  source.define_number("scale", attribute(attention, attr::scale));
  source.define_number("softcap", attribute(attention, attr::softcap));
  const std::optional<std::size_t> hidden = find_hidden(attention);
  source.define_type(
      "Hidden",
      hidden ? source.rows(*hidden, attention.inputs[*hidden], -1, Length::Ragged) : "Absent");
  source.define_flag("is_causal", attribute(attention, attr::causal));
  source.define_flag("masked_to_zero", attribute(attention, attr::masked_to_zero));
  source.define_flag("nan_to_zero", attribute(attention, attr::nan_to_zero));
  source.define_size("query_count", queries.shape.end()[-2]);
  source.define_size("key_count", keys.shape.end()[-2]);
}

KernelSource begin_attention(const Lowering& lowering, std::string path,
                             std::int64_t tile_queries) {
  const Instruction& instruction = lowering.instruction;
  const std::span inputs = instruction.inputs;
  KernelSource source(lowering, std::move(path));
  define_softmax(source, instruction, inputs[0], inputs[1]);
  source.define_size("query_tiles", divide_up(inputs[0].shape.end()[-2], tile_queries));
  source.define_type("Queries", source.rows(0, inputs[0], -1, Length::Fixed));
  source.define_type("Keys", source.rows(1, inputs[1], -1, Length::Fixed));
  source.define_type("Values", source.rows(2, inputs[2], -1, Length::Fixed));
  const bool has_mask = core_of(instruction).inputs.size() > mask_input;
  source.define_type("Mask", has_mask
                                 ? source.rows(mask_input, inputs[mask_input], -1, Length::Ragged)
                                 : "Absent");
  const std::vector<View> operands = operands_of(instruction);
  source.define_type("Output", source.wrapped(inputs.size(), [&](std::size_t i) {
    return source.rows(i, operands[i], -1, Length::Fixed);
  }));
  return source;
}

std::int64_t count_bands(const Lowering& lowering, std::int64_t tile_queries) {
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t queries = output.shape.end()[-2];
  return output.size() / (queries * output.shape.back()) * divide_up(queries, tile_queries);
}

void add_candidates(std::vector<Candidate>& candidates, const std::vector<Candidate>& more,
                    bool are_preferred) {
  candidates.insert(are_preferred ? candidates.begin() : candidates.end(), more.begin(),
                    more.end());
}

bool fits_warps(const Card& card, std::int64_t queries, const View& keys, const View& values,
                const scheduler::KernelOptions& options) {
  // Wider heads in 3xTF32 spill registers, which only a few queries can afford.
  const bool is_3xtf32 = keys.dtype == DType::Float32 && !options.allow_tf32;
  const std::int64_t widest = is_3xtf32 && queries > 16 ? 64 : 128;
  const auto fits = [&](const View& view, std::int64_t multiple) {
    return view.size() > 0 && view.shape.back() % multiple == 0 && view.shape.back() <= widest;
  };
  return card.has_tensor_cores() && keys.dtype != DType::Float64 && keys.dtype == values.dtype &&
         fits(keys, 16) && fits(values, 8);
}

bool can_run_attention(const Card& card, const Instruction& instruction,
                       const scheduler::KernelOptions& options) {
  if (suits_warps(card, instruction, options)) return true;
  const std::span factors = std::span(instruction.inputs).first(mask_input);
  const View& queries = factors[0];
  const auto fits = [&](const View& view) {
    return view.dtype == queries.dtype && view.size() > 0 && view.shape.back() <= 256;
  };
  if (!card.has_tensor_cores() || queries.dtype == DType::Float64 ||
      !std::ranges::all_of(factors, fits))
    return false;
  // With no cluster to divide long keys, a few blocks would leave the card idle. Products would
  // not.
  const std::int64_t matrices = element_count({queries.shape.begin(), queries.shape.end() - 2});
  return card.has_clusters() || queries.shape.end()[-2] > 16 || factors[1].shape.end()[-2] <= 512 ||
         2 * matrices >= card.multiprocessors;
}

std::vector<Candidate> attention_candidates(const Lowering& lowering) {
  const Instruction& attention = lowering.instruction;
  const std::int64_t queries = attention.inputs[0].shape.end()[-2];
  const std::int64_t keys = attention.inputs[1].shape.end()[-2];
  const std::int64_t bands = count_bands(lowering, 16);
  const std::int64_t multiprocessors = lowering.card().multiprocessors;
  // Tiles do less work in all. The shared kernel starts more slowly than the one with no tiles.
  const bool is_float = attention.inputs[0].dtype == DType::Float32;
  const bool is_busy = bands > multiprocessors;
  const bool is_long = keys >= 1024;
  const bool has_work = (keys > 64 && (is_float || is_busy)) || bands > 4 * multiprocessors;
  std::vector<Candidate> candidates = candidates_for_warps(lowering);
  add_candidates(candidates, shared_attention_candidates(lowering),
                 is_long || (queries > 32 && has_work));
  add_candidates(candidates, group_attention_candidates(lowering),
                 queries > 32 && (is_busy || keys <= 256));
  if (is_wrapped(attention)) return candidates;
  add_candidates(candidates, split_candidates(lowering), keys > 128 && bands < multiprocessors);
  if (suits_library(lowering)) {
    // It is a little ahead only on wide heads.
    add_candidates(candidates, {{"cudnn", [&lowering] { return make_dnn_attention(lowering); }}},
                   work_of(attention).operations > 5e10 && (!lowering.card().has_warp_groups() ||
                                                            attention.inputs[2].shape.back() > 64));
  }
  return candidates;
}

}  // namespace braid::cuda
