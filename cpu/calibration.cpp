// Processors differ in more ways than a few rates could say: in their vectors, caches and memory,
// and in whether two cores are halves of one. So this times the program's own kernels, with their
// weights and with ones for their other operands.

#include <braid/cpu/calibration.h>
#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/array_view.h>
#include <braid/ir/huge_pages.h>
#include <braid/ir/operator.h>
#include <braid/ir/parallel_for.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <numbers>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

namespace braid::cpu {
namespace {

constexpr int rounds = 5;
constexpr int samples_per_round = 16;

/// A longer kernel is sliced, and left out if it is still far too long.
constexpr double longest_us = 500;
constexpr std::size_t most_sample_bytes = 32 << 20;

/// More weights than this do not stay in the cache from run to run.
constexpr std::size_t cached_bytes = 8 << 20;

/// The kernels of a program and of its bodies, with their costs laid end to end.
struct Kernels {
  struct Entry {
    const Program* program;
    const Instruction* instruction;
    double cost_us, end_us;
  };

  void add(const Program& program) {
    const auto is_empty = [](const View& view) { return view.size() == 0; };
    for (const Tensor& tensor : program.tensors)
      weight_bytes += tensor.role == Role::Constant ? tensor.type.bytes() : 0;
    for (const Instruction& instruction : program.instructions) {
      for (const auto& body : instruction.bodies) add(*body);
      if (is_opaque(instruction) || std::ranges::all_of(instruction.outputs, is_empty)) continue;
      const double cost_us = make_kernel(instruction)->cost_us;
      entries.push_back({&program, &instruction, cost_us, total_us += cost_us});
    }
  }

  [[nodiscard]] const Entry& at(double fraction) const {
    return *std::ranges::lower_bound(entries, fraction * total_us, {}, &Entry::end_us);
  }

  std::vector<Entry> entries;
  double total_us = 0;
  std::size_t weight_bytes = 0;
};

/// Memory for one kernel at a time. It is reused, as a plan's arena is.
class Room {
 public:
  Room() { prefer_huge_pages(memory_.get(), most_sample_bytes); }

  /// Null if that is too much. What earlier calls gave stays valid until `clear`.
  std::byte* take(std::size_t bytes) {
    void* start = memory_.get() + used_;
    std::size_t left = most_sample_bytes - used_;
    if (std::align(scheduler::alignment, bytes, start, left) == nullptr) return nullptr;
    used_ = most_sample_bytes - left + bytes;
    return static_cast<std::byte*>(start);
  }

  /// Gives the address of the view's first element.
  std::byte* take_ones(const View& view) {
    const std::int64_t width = width_of(view.dtype);
    if (view.size() == 0) return take(0);
    const View elements = footprint(view);
    std::byte* const lowest = take((last_offset(view) - elements.offset + 1) * width);
    if (lowest == nullptr) return nullptr;
    const float one = 1;
    const View ones = {0, DType::Float32, elements.shape, Strides(elements.rank(), 0)};
    Copy(ones, elements)(reinterpret_cast<const std::byte*>(&one), lowest);
    return lowest + (view.offset - elements.offset) * width;
  }

  void clear() { used_ = 0; }

 private:
  // Not cleared, so that only the pages that are used take memory.
  std::unique_ptr<std::byte[]> memory_ =
      std::make_unique_for_overwrite<std::byte[]>(most_sample_bytes);
  std::size_t used_ = 0;
};

/// The one that starts at this fraction of the whole.
Instruction short_slice(const Kernels::Entry& entry, double fraction) {
  Program alone{.instructions = {*entry.instruction}};
  alone.instructions[0].after.clear();
  const auto parts =
      std::bit_ceil(static_cast<unsigned>(std::min(entry.cost_us / longest_us, 1e3)) + 1);
  const auto slices =
      passes::slice_instructions(std::move(alone), static_cast<int>(parts)).instructions;
  return slices[static_cast<std::size_t>(fraction * static_cast<double>(slices.size() - 1))];
}

long preemptions() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

/// Real over estimated time. Nothing if the kernel is too large, or had to give up its core.
std::optional<double> time_kernel(const Program& program, const Instruction& instruction,
                                  Room& room) {
  const KernelPointer kernel = make_kernel(instruction);
  room.clear();
  std::byte* const scratch = room.take(kernel->scratch_bytes);
  if (scratch == nullptr || kernel->cost_us > 8 * longest_us) return std::nullopt;
  std::fill_n(scratch, kernel->scratch_bytes, std::byte{0});
  std::vector<std::byte*> operands;
  for (const View& view : operands_of(instruction)) {
    const Tensor& tensor = program.tensors[view.tensor];
    const bool is_weight = tensor.role == Role::Constant && view.size() > 0;
    operands.push_back(is_weight ? address_of(tensor.value, view) : room.take_ones(view));
    if (operands.back() == nullptr) return std::nullopt;
  }
  scheduler::IndexFault fault;
  const long before = preemptions();
  const auto start = std::chrono::steady_clock::now();
  kernel->run({operands, scratch, &fault});
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  if (preemptions() != before || fault.raised != 0) return std::nullopt;
  return time.count() / kernel->cost_us;
}

/// Samples are evenly spaced in cost, so their mean ratio is that of the whole. `shift` is where
/// the first lies, in spacings.
std::optional<double> time_round(const Kernels& kernels, double shift, Room& room) {
  double sum = 0;
  int count = 0;
  for (int i = 0; i < samples_per_round; ++i) {
    const double fraction = (i + shift) / samples_per_round;
    const Kernels::Entry& entry = kernels.at(fraction);
    const double within = 1 - (entry.end_us - fraction * kernels.total_us) / entry.cost_us;
    const Instruction slice = short_slice(entry, std::clamp(within, 0.0, 1.0));
    if (const std::optional<double> ratio = time_kernel(*entry.program, slice, room)) {
      sum += *ratio;
      ++count;
    }
  }
  return sum > 0 ? std::optional(sum / count) : std::nullopt;
}

/// The median of the rounds of all threads. Each round takes other kernels, and so does each
/// `attempt`, unless the weights would be in the cache anyway.
double time_rounds(const Kernels& kernels, std::span<Room> rooms, int attempt) {
  const bool is_cached = kernels.weight_bytes <= cached_bytes;
  const double start = std::fmod(0.5 + attempt * std::numbers::phi, 1);
  const auto threads = static_cast<double>(rooms.size());
  std::vector<std::optional<double>> ratios(rooms.size() * rounds);
  parallel_for(rooms.size(), [&](std::size_t thread) {
    for (int round = 0; round < rounds; ++round) {
      const double turn = is_cached ? 0.5 : (round + start) / rounds;
      ratios[thread * rounds + round] =
          time_round(kernels, (static_cast<double>(thread) + turn) / threads, rooms[thread]);
    }
  });
  std::erase(ratios, std::nullopt);
  std::ranges::sort(ratios);
  return ratios.empty() ? 1 : ratios[(ratios.size() - 1) / 2].value_or(1);
}

/// The cores of a virtual machine can wake as halves of one, and be moved apart only after a tenth
/// of a second of work. So several threads go on for longer, and only their later attempts count.
double measure(const Kernels& kernels, int threads) {
  constexpr double least_shared_us = 300;  // A shorter plan is hardly shared out.
  const bool is_shared = threads > 1 && kernels.total_us >= least_shared_us;
  const auto end =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(is_shared ? 400 : 0);
  std::vector<Room> rooms(threads);
  std::vector<double> ratios;
  for (int attempt = 0; attempt == 0 || std::chrono::steady_clock::now() < end; ++attempt)
    ratios.push_back(time_rounds(kernels, rooms, attempt));
  const std::span later = std::span(ratios).subspan(ratios.size() / 2);
  std::ranges::sort(later);
  return later[(later.size() - 1) / 2];
}

}  // namespace

double calibrate(const Program& program, int threads) {
  Kernels kernels;
  kernels.add(program);
  if (kernels.total_us == 0) return 1;
  static std::mutex mutex;
  // Never destroyed, because another thread may still be reporting when the process exits.
  static auto& known = *new std::map<std::tuple<double, std::size_t, int>, double>;
  const std::tuple key(kernels.total_us, kernels.entries.size(), threads);
  const std::scoped_lock lock(mutex);
  if (!known.contains(key)) known[key] = measure(kernels, threads);
  return known[key];
}

}  // namespace braid::cpu
