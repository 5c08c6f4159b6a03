#pragma once

// What the scheduler needs of a device. Streams and events follow CUDA's rules.

#include <braid/ir/program.h>
#include <braid/scheduler/device/capture_error.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace braid::scheduler {

/// Of every allocation, of every tensor and scratch block in an arena, and of bound buffers.
constexpr std::size_t alignment = 256;

/// Where a kernel reports an index out of range. It lies in memory that the host can read.
struct IndexFault {
  std::int64_t raised = 0;
  std::int64_t index = 0;
};

/// The addresses with which a kernel is launched.
struct Arguments {
  std::span<std::byte* const> operands;  ///< Element [0, ..., 0] of each input, then each output.
  std::byte* scratch = nullptr;
  IndexFault* fault = nullptr;                ///< Set if the kernel checks indices.
  std::span<const std::byte* const> scalars;  ///< A device task's, in host memory.
};

/// An instruction, lowered for one device. It is immutable: any number of streams may launch it at
/// once. The same operand values always give the same bits.
class Kernel {
 public:
  virtual ~Kernel() = default;

  std::string name;  ///< For reports: "cublasLt", "elementwise".
  std::size_t scratch_bytes = 0;
  double cost_us = 0;     ///< With the device to itself.
  double share = 0;       ///< The part of the device that it fills, up to 1.
  double hold_up_us = 0;  ///< What the next kernel loses if it cannot start early behind this.
  std::string choice;     ///< Which of several it is, for KernelOptions::choice.
  bool checks_indices = false;
  bool needs_warm_up = true;  ///< Its first launch may set things up, which a capture forbids.
};

/// A point in one stream's work, for which other streams can wait.
class Event {
 public:
  virtual ~Event() = default;
};

/// A branch or a loop in a graph, which the device decides by itself.
struct Conditional {
  /// Issues a body to the stream `inner`, and to streams that it forks from that and joins back.
  using Body = std::function<void()>;

  /// A loop has one body, which is repeated while `flag` holds. A branch has two, for true and for
  /// false.
  std::span<const Body> bodies;
  const std::byte* flag = nullptr;  ///< A bool on the device.
  std::byte* scratch = nullptr;     ///< The device's own `alignment` bytes.
  const std::byte* stop = nullptr;  ///< A bool in Memory::Host. Once it is set, a loop soon ends.
};

/// A queue of work that runs in order, with its own library handles. One thread uses it at a time.
/// It takes only the kernels and events of its own device. Failures are thrown as RunError.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Allocates nothing. What `arguments` refers to must stay alive until the work is done.
  virtual void launch(const Kernel& kernel, const Arguments& arguments) = 0;

  /// Between any two of host and device memory.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void clear(std::byte* memory, std::size_t bytes) = 0;

  virtual void record(Event& event) = 0;

  /// Holds later work for what `event` holds now, so the record must have been made already.
  virtual void wait(const Event& event) = 0;

  /// In a capture: what follows need not come after the stream's earlier work, because the next
  /// waits will see to that. The graph is spared an edge, which would keep a kernel from starting
  /// early.
  virtual void start_afresh() {}

  /// In a capture: adds a conditional node. `inner` and its forks are in no capture so far.
  virtual void add_conditional(const Conditional& /*conditional*/, Stream& /*inner*/) {
    throw CaptureError("the device's graphs cannot hold a branch or a loop");
  }

  /// Calls `done` once the work so far has finished, or with the error if the device has failed.
  /// Does not block. The call may come from any thread, this one included. `done` must not block
  /// or throw, and the stream is not used again until it has been called.
  virtual void when_done(std::function<void(std::exception_ptr)> done) = 0;

  /// Whether the work so far has finished. Does not block, and may say false if it cannot tell.
  [[nodiscard]] virtual bool has_drained() { return false; }

  /// Blocks, so never call it from a task.
  virtual void synchronize() = 0;
};

/// Captured work, with its addresses frozen.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch(Stream& stream) = 0;

  /// Captures again, as Device::capture does, keeping what it can. False if it cannot do that.
  virtual bool update(Stream& /*origin*/, const std::function<void()>& /*submit*/) { return false; }
};

enum class Memory : std::uint8_t {
  Device,
  Host,  ///< Kernels can reach it too.
};

using Buffer = std::shared_ptr<std::byte>;

/// What a run costs besides its kernels.
struct Overheads {
  double wait_us = 0;    ///< The delay when work passes from one stream to another.
  double run_us = 0;     ///< A run with nothing in it.
  double launch_us = 0;  ///< The host's time to issue a kernel directly.
  double event_us = 0;   ///< The host's time to record an event, or to issue a wait.
  double node_us = 0;    ///< The least time between the starts of a graph's kernels.
};

/// The best that a device can do, whatever its kernels. Zero for what is not known.
struct Peaks {
  double bytes_per_us = 0;
  double cache_bytes = 0;  ///< So much may stay on the chip from run to run.
  double half_operations_per_us = 0;
  double tf32_operations_per_us = 0;
  double float32_operations_per_us = 0;  ///< Of products, by whichever instructions are fastest.
  double empty_kernel_us = 0;            ///< In a graph's chain.
};

/// What planning and reports need to know of a device.
struct DeviceInfo {
  std::string name;         ///< As a user would ask for it: "cpu", "cuda:0".
  std::string description;  ///< "NVIDIA H100 80GB HBM3"
  bool is_host = false;     ///< Its memory is ordinary memory, and graphs gain it nothing.
  int default_streams = 1;
  int default_threads = 1;
  Overheads overheads;
  Peaks peaks;
};

/// Which of a model's input sizes differ from plan to plan. It never changes what a kernel means.
enum class OpenSizes : std::uint8_t {
  None,
  Batch,  ///< Only the first axes.
  Any,
};

/// What a device is told, besides the instruction, when it makes a kernel.
struct KernelOptions {
  bool allow_tf32 = false;

  /// With open sizes, a kernel that serves many is better than a slightly faster one for each.
  OpenSizes open_sizes = OpenSizes::None;

  /// About how many other kernels could run at the same time.
  std::size_t concurrent_kernels = 0;

  /// By how many kernels its longest chain is shorter than the plan's, up to `most_slack`.
  std::size_t slack = 0;
  static constexpr std::size_t most_slack = 5;

  /// Bit `i` is set if input `i` is as good as a constant: a kernel may read it before its turn.
  std::uint64_t constant_inputs = 0;

  /// Input 1 holds only values that TF32 has.
  bool is_factor_rounded = false;

  /// The kernel with this `choice` is made if the device can, and otherwise its default.
  std::string choice;
};

/// `options`, with `constant_inputs` set for one instruction.
[[nodiscard]] inline KernelOptions options_for(const Program& program,
                                               const Instruction& instruction,
                                               KernelOptions options) {
  for (std::size_t i = 0; i < instruction.inputs.size() && i < 64; ++i) {
    const bool is_constant = program.tensors[instruction.inputs[i].tensor].role == Role::Constant;
    if (is_constant) options.constant_inputs |= std::uint64_t{1} << i;
  }
  return options;
}

/// A CPU or a GPU: it makes kernels, memory, streams, events and graphs. It is safe to use from
/// many threads, and outlives everything that it creates.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  /// Whether it has one kernel for an instruction that `is_compound`.
  [[nodiscard]] virtual bool runs_compound(const Instruction& /*instruction*/,
                                           const KernelOptions& /*options*/) const {
    return false;
  }

  /// Whether it has a fast kernel for a matmul or conv whose operands no library would take.
  [[nodiscard]] virtual bool takes_layout(const Instruction& /*product*/,
                                          const KernelOptions& /*options*/) {
    return false;
  }

  /// Whether it is a product whose kernels round input 1 to TF32, and are faster if it is so
  /// already.
  [[nodiscard]] virtual bool rounds_factor(const Instruction& /*instruction*/,
                                           const KernelOptions& /*options*/) {
    return false;
  }

  /// For any other valid instruction too, if it has an element to write and is not a host task.
  virtual std::shared_ptr<const Kernel> lower(const Instruction& instruction,
                                              const KernelOptions& options) = 0;

  /// The choices that have a chance of being the fastest.
  [[nodiscard]] virtual std::vector<std::string> worth_timing(const Instruction& /*instruction*/,
                                                              const KernelOptions& /*options*/) {
    return {};
  }

  static constexpr std::size_t most_copies = 8;

  /// How long a kernel takes, on operands of its own, while this many copies of it run at once.
  [[nodiscard]] virtual double time_us(const Kernel& kernel, const Instruction& /*instruction*/,
                                       std::size_t /*copies*/) {
    return kernel.cost_us;
  }

  /// What tuning has found out on this kind of device; empty if nothing.
  [[nodiscard]] virtual std::string recall(const std::string& /*question*/) { return {}; }
  virtual void remember(const std::string& /*question*/, const std::string& /*answer*/) {}

  virtual Buffer allocate(std::size_t bytes, Memory memory) = 0;

  /// Whether kernels can use `pointer`.
  [[nodiscard]] virtual bool can_reach(const std::byte* pointer) const = 0;

  /// Levels run from 0 to this. Work of a higher level goes first.
  static constexpr int highest_priority_level = 5;
  virtual std::unique_ptr<Stream> create_stream(int priority_level) = 0;

  /// The caller's own stream, by its native handle. Null if the device has no such thing. A
  /// device that has must copy the lists in Arguments at launch, as the caller may then bind anew.
  virtual std::unique_ptr<Stream> borrow_stream(void* /*handle*/) { return nullptr; }

  virtual std::unique_ptr<Event> create_event() = 0;

  /// Loads what Stream::add_conditional needs, which cannot be done in a capture.
  virtual void prepare_conditionals() {}

  /// Captures, without running it, what `submit` issues on this thread to `origin` and to streams
  /// that it forks from `origin` and joins back.
  virtual std::unique_ptr<Graph> capture(Stream& origin, const std::function<void()>& submit) = 0;
};

}  // namespace braid::scheduler
