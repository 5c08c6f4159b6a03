#include <braid/cuda/kernels/attention/attention.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/cached_attention.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

namespace braid::cuda {
namespace {

/// Which operands have these roles. A cache is read where it is written.
struct Roles {
  explicit Roles(const Instruction& attention)
      : operands(operands_of(attention)), result(operands.size() - 1) {
    if (attention.opcode == op::cached_attention) {
      queries = cached::queries;
      keys = attention.inputs.size() + cached::keys;
      values = attention.inputs.size() + cached::values;
      mask = cached::mask;
    } else if (attention.inputs.size() > 3) {
      mask = 3;
    }
  }

  [[nodiscard]] std::int64_t query_rows() const { return operands[result].shape.end()[-2]; }
  [[nodiscard]] std::int64_t width() const { return operands[result].shape.back(); }
  [[nodiscard]] std::int64_t matrices() const {
    return operands[result].size() / (query_rows() * width());
  }

  /// The most warps and blocks, together, for whose partial results there is shared memory.
  [[nodiscard]] std::int64_t most_partials() const {
    return (36 << 10) / (query_rows() * (width() + 4) * 4);
  }

  std::vector<View> operands;
  std::size_t queries = 0, keys = 1, values = 2, result;
  std::optional<std::size_t> mask;
};

void define_cache(KernelSource& source, const Instruction& attention) {
  const std::span inputs = attention.inputs;
  const bool has_cache = attention.opcode == op::cached_attention;
  const bool rotates = has_cache && inputs.size() > cached::cosines;
  const auto row = [&](std::size_t input) {
    return has_cache ? source.rows(input, inputs[input], -1, Length::Fixed) : "Absent";
  };
  const auto table = [&](std::size_t input) -> std::string {
    if (!rotates) return "Absent";
    const std::int64_t batch = inputs[input].rank() - 2;
    return source.rows(input, select_axes(inputs[input], all_axes(batch)),
                       select_axes(inputs[input], {batch, batch + 1}), Length::Fixed);
  };
  source.define_type("NewKey", row(cached::new_key));
  source.define_type("NewValue", row(cached::new_value));
  source.define_type("Cos", table(cached::cosines));
  source.define_type("Sin", table(cached::sines));
  source.define_index("turned", rotates ? 2 * inputs[cached::cosines].shape.back() : 0);
  source.define_flag("is_interleaved", attribute(attention, attr::interleaved));
  source.define_flag("counts_from_end", attribute(attention, attr::from_end));
  std::vector<std::string> indices;
  if (has_cache) {
    indices.push_back(
        list_of({source.view(cached::position, inputs[cached::position], {}, Length::Ragged),
                 source.axis(inputs[cached::keys].shape.end()[-2], 1)}));
  }
  source.define_type("Indices", list_of(indices));
}

/// Whether it is a step of one sequence, over a reserve that doubles when it is full. Few of those
/// are ever met, and a kernel with the sizes compiled in takes a tenth less time.
bool has_lasting_sizes(const Instruction& attention) {
  const Shape& cache = attention.inputs[cached::keys].shape;
  return attention.opcode == op::cached_attention && cache.front() == 1 &&
         cache.end()[-2] % 256 == 0;
}

/// For one matrix, if the card has room: about one for each tile. Much of a cache is often dead,
/// which leaves warps to spare. Wide heads gain from those, but narrow ones lose once blocks grow,
/// and win that back only when each warp has several live tiles.
std::int64_t useful_warps(const Instruction& attention, std::int64_t tiles) {
  const std::int64_t width = Roles(attention).width();
  if (width > 64 || attention.opcode != op::cached_attention) return tiles * divide_up(width, 64);
  return std::clamp<std::int64_t>(32, tiles / 5, tiles);
}

KernelPointer make_split(Lowering lowering, std::int64_t warps, std::int64_t splits) {
  const Instruction& attention = lowering.instruction;
  if (has_lasting_sizes(attention)) lowering.options.open_sizes = OpenSizes::None;
  const Roles roles(attention);
  const std::vector<View>& operands = roles.operands;
  KernelSource source(lowering, "attention/attention_split");
  define_softmax(source, attention, operands[roles.queries], operands[roles.keys]);
  define_cache(source, attention);
  const auto rows = [&](std::size_t operand) {
    return source.rows(operand, operands[operand], -1, Length::Fixed);
  };
  source.define_type("Queries", rows(roles.queries));
  source.define_type("Keys", rows(roles.keys));
  source.define_type("Values", rows(roles.values));
  source.define_type("Output", rows(roles.result));
  const bool has_cache = attention.opcode == op::cached_attention;
  source.define_type("Mask", roles.mask ? source.rows(*roles.mask, operands[*roles.mask], -1,
                                                      has_cache ? Length::Packed : Length::Ragged)
                                        : "Absent");
  source.define_index("query_rows", roles.query_rows());
  source.define_index("mask_rows", roles.mask && operands[*roles.mask].strides.end()[-2] != 0
                                       ? roles.query_rows()
                                       : 1);
  source.define_index("splits", splits);
  const bool is_narrow = roles.query_rows() <= 8 && size_of(operands[roles.keys].dtype) == 2;
  source.add_code(fmt::format("#define BRAID_RUNNING {}", is_narrow ? "NarrowRunning" : "Running"));
  // With 128 registers, which only these do not spill, more of the next kernel starts beside it.
  const std::int64_t depth = operands[roles.keys].shape.back();
  source.define_index("least_blocks",
                      is_narrow && std::max(depth, roles.width()) <= 64 ? 16 / warps : 0);
  source.define_flag("is_3xtf32",
                     operands[roles.keys].dtype == DType::Float32 && !lowering.options.allow_tf32);
  const double cache_bytes = 2.0 * static_cast<double>(operands[roles.keys].type().bytes());
  std::vector<KernelPointer> parts;
  for (const std::size_t cache : {cached::keys, cached::values}) {
    const std::size_t output = attention.inputs.size() + cache;
    if (has_cache && !same_elements(operands[cache], operands[output]))
      parts.push_back(
          make_elementwise(lowering, {}, {{cache, operands[cache]}, {output, operands[output]}}));
  }
  parts.push_back(source.build({.blocks = static_cast<unsigned>(roles.matrices() * splits),
                                .threads = static_cast<unsigned>(32 * warps),
                                .cluster = static_cast<unsigned>(splits)},
                               kernel_start_us + 1 + cache_bytes / lowering.card().bytes_per_us));
  parts.back()->checks_indices = has_cache;
  return in_sequence(std::move(parts));
}

}  // namespace

bool can_split_attention(const Card& card, const Instruction& attention,
                         const scheduler::KernelOptions& options) {
  const Roles roles(attention);
  return roles.operands[roles.result].size() > 0 && roles.query_rows() <= 16 &&
         roles.width() % 16 == 0 && !attribute(attention, attr::causal) &&
         arithmetic_type(roles.operands[roles.queries].dtype) == DType::Float32 &&
         fits_warps(card, roles.query_rows(), roles.operands[roles.keys],
                    roles.operands[roles.values], options);
}

std::vector<Candidate> split_candidates(const Lowering& lowering) {
  if (!can_split_attention(lowering.card(), lowering.instruction, lowering.options)) return {};
  const Roles roles(lowering.instruction);
  const std::int64_t tiles =
      divide_up(lowering.typical(roles.operands[roles.keys].shape.end()[-2]), 16);
  const std::int64_t matrices = lowering.typical(roles.matrices());
  const std::int64_t multiprocessors = lowering.card().multiprocessors;
  const std::int64_t wanted = std::max<std::int64_t>(
      std::min(8 * multiprocessors / matrices, useful_warps(lowering.instruction, tiles)), 1);
  std::vector<std::pair<std::int64_t, std::int64_t>> shapes;
  for (const std::int64_t warps : {4, 8, 2, 16}) {
    for (std::int64_t splits = 1; splits <= (lowering.card().has_clusters() ? 8 : 1); splits *= 2) {
      if (warps + splits <= roles.most_partials() && warps * roles.width() <= 1024)
        shapes.emplace_back(warps, splits);
    }
  }
  std::ranges::stable_sort(shapes, {}, [&](const auto& shape) {
    const auto [warps, splits] = shape;
    const double distance =
        std::log2(static_cast<double>(warps * splits) / static_cast<double>(wanted));
    // Then as many blocks as can each have a multiprocessor.
    const bool is_crowded = matrices * splits > multiprocessors;
    return std::tuple(std::abs(std::round(distance)), warps < 4, is_crowded ? splits : -splits);
  });
  std::vector<Candidate> candidates;
  candidates.reserve(shapes.size());
  for (const auto& shape : shapes) {
    candidates.push_back(
        {fmt::format("attention_split:{}:{}", shape.first, shape.second),
         [&lowering, shape] { return make_split(lowering, shape.first, shape.second); }});
  }
  return candidates;
}

}  // namespace braid::cuda
