#pragma once

#include <braid/cuda/kernel.h>
#include <braid/cuda/runtime/module.h>
#include <braid/ir/error.h>
#include <braid/ir/program.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace braid::cuda {

using scheduler::OpenSizes;

/// What kernels need to know of a GPU. The defaults are an H100's.
struct Card {
  int architecture = 90;                     ///< The compute capability to use, times ten.
  int hardware_architecture = architecture;  ///< Higher if the card stands in for an older one.
  int multiprocessors = 132;
  int shared_bytes_per_block = 227 << 10;
  int reserved_bytes_per_block = 1024;  ///< Of shared memory, on top of a block's own.
  int threads_per_multiprocessor = 2048;
  int blocks_per_multiprocessor = 32;
  int registers_per_multiprocessor = 65536;
  double bytes_per_us = 3.0e6;
  double cycles_per_us = 1980;
  double cache_bytes = 50 << 20;
  bool is_shared = false;  ///< With other processes, through MPS.
  bool launches_clusters = true;

  /// Of a multiprocessor's tensor cores in half precision. CUDA cannot be asked for this.
  [[nodiscard]] double operations_per_cycle() const {
    return architecture / 10 == 10 ? 8192
           : architecture == 90    ? 4096
           : architecture == 80    ? 2048
                                   : 1024;
  }

  /// What a time that was measured on an H100 or an H200 becomes, if it is spent on the chip.
  [[nodiscard]] double on_chip_us(double reference_us) const {
    return reference_us * Card().cycles_per_us / cycles_per_us;
  }

  // These are instructions, which CUDA knows only by the compute capability.
  [[nodiscard]] bool has_tensor_cores() const { return architecture >= 80; }
  [[nodiscard]] bool has_clusters() const { return architecture >= 90 && launches_clusters; }
  [[nodiscard]] bool has_warp_groups() const {
    return architecture == 90 && hardware_architecture == 90;
  }
  [[nodiscard]] bool has_early_launch() const { return architecture >= 90; }
};

/// The GPU has no room for one block, or one cluster, of a kernel. Another candidate may fit.
class DoesNotFit : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// What lowering needs of a GPU: its properties, a compiler, and streams on which to try kernels.
/// With no GPU, kernels can still be compiled, but not loaded.
class JitContext {
 public:
  virtual ~JitContext() = default;

  [[nodiscard]] virtual const Card& card() const = 0;

  /// Compiles `source` and loads its kernel, which is called `name`. Throws DoesNotFit if it
  /// cannot be launched with `shape`.
  virtual std::shared_ptr<const Function> load(const std::string& source, const std::string& name,
                                               const LaunchShape& shape) = 0;

  static constexpr std::size_t stream_count = scheduler::Device::most_copies;

  /// Calls `use` with streams that no other thread has, for planning and timing.
  virtual void with_streams(const std::function<void(std::span<StreamContext>)>& use) = 0;

  void with_stream(const std::function<void(StreamContext&)>& use) {
    with_streams([&](std::span<StreamContext> streams) { use(streams[0]); });
  }
};

/// All that is needed to make a kernel for one instruction.
struct Lowering {
  JitContext& jit;
  const Instruction& instruction;
  scheduler::KernelOptions options;

  /// Otherwise a long list of candidates may have only its first, and that of `options.choice`.
  bool lists_all = true;

  [[nodiscard]] const Card& card() const { return jit.card(); }

  [[nodiscard]] bool is_constant(std::size_t input) const {
    return (options.constant_inputs >> input & 1) != 0;
  }

  [[nodiscard]] bool has_open_sizes() const { return options.open_sizes != OpenSizes::None; }

  /// The size for which to choose a kernel. Where sizes are open it is rounded up to two or three
  /// times a power of two, so that neighbouring sizes choose alike and few kernels are compiled.
  [[nodiscard]] std::int64_t typical(std::int64_t size) const;

  /// The largest power of two, up to 16, that a kernel may take `number` to be a multiple of. Where
  /// any size is open it is 8, 4 or 1, for the same reason.
  [[nodiscard]] std::int64_t factor_of(std::int64_t number) const;
};

/// One way to run an instruction. `build` gives null if it turns out not to apply.
struct Candidate {
  std::string name;  ///< Stable, so that a tuned choice can be remembered.
  std::function<KernelPointer()> build;
  bool is_last_resort = false;  ///< Too slow to be worth timing beside any other.
  double estimate_us = 0;       ///< If it is known before the kernel is built.
};

/// The most promising first; the last always applies. They refer to `lowering`. Concurrent kernels
/// and slack change only their order, since alike instructions share a tuned choice.
[[nodiscard]] std::vector<Candidate> candidates_for(const Lowering& lowering);

/// The names of the first few of each kind, which is a name up to its colon.
[[nodiscard]] std::vector<std::string> worth_timing(const std::vector<Candidate>& candidates);

/// The one called `name`; null if there is none, or it does not apply.
[[nodiscard]] KernelPointer build_named(const std::vector<Candidate>& candidates,
                                        std::string_view name);

/// The first that applies.
[[nodiscard]] KernelPointer build_first(const std::vector<Candidate>& candidates);

/// The one that `options.choice` names if it applies, and otherwise the first that does.
[[nodiscard]] KernelPointer build_chosen(Lowering lowering);

/// For a kernel that is limited by memory, or else does `operations_per_us` on each multiprocessor.
[[nodiscard]] double estimate_us(const Lowering& lowering, double fixed_us,
                                 double operations_per_us);

/// Whether there is one kernel for an instruction that `is_compound`.
[[nodiscard]] bool runs_compound(const Card& card, const Instruction& instruction,
                                 const scheduler::KernelOptions& options);

[[nodiscard]] bool can_run_attention(const Card& card, const Instruction& instruction,
                                     const scheduler::KernelOptions& options);

/// For an attention or a cached_attention.
[[nodiscard]] bool can_split_attention(const Card& card, const Instruction& attention,
                                       const scheduler::KernelOptions& options);

KernelPointer make_callback(const Lowering& lowering);

// In kernels/.
KernelPointer make_concat(const Lowering& lowering);
KernelPointer make_elementwise(const Lowering& lowering);
KernelPointer make_gather(const Lowering& lowering);
KernelPointer make_normalize(const Lowering& lowering);
KernelPointer make_pad(const Lowering& lowering);
KernelPointer make_pool(const Lowering& lowering);
KernelPointer make_reduce(const Lowering& lowering);
KernelPointer make_roi_align(const Lowering& lowering);
KernelPointer make_sample(const Lowering& lowering);
KernelPointer make_scan(const Lowering& lowering);
KernelPointer make_scatter(const Lowering& lowering);
KernelPointer make_selection(const Lowering& lowering);
KernelPointer make_top_k(const Lowering& lowering);
std::vector<Candidate> attention_candidates(const Lowering& lowering);
std::vector<Candidate> conv_candidates(const Lowering& lowering);
std::vector<Candidate> matmul_candidates(const Lowering& lowering);
std::vector<Candidate> pipelined_candidates(const Lowering& lowering);
std::vector<Candidate> split_candidates(const Lowering& lowering);

}  // namespace braid::cuda
