#pragma once

#include <braid/engine/plan.h>
#include <braid/ir/array.h>

#include <cstddef>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

struct CUstream_st;

namespace braid {

using NamedArrays = std::map<std::string, Array, std::less<>>;

/// The caller's memory for one input or output: dense, row-major, and on the plan's device.
struct CallerBuffer {
  void* memory = nullptr;
  std::size_t bytes = 0;
  bool is_steady = false;  ///< Like a weight, it seldom moves, so it is used in place at once.
};

/// One caller's arena, streams, state and buffers for a plan. Calls on one instance take turns; to
/// run a plan from several threads at once, give each its own.
///
/// A run that fails throws RunError, which names the instruction.
class Instance {
 public:
  explicit Instance(const Plan& plan);
  Instance(Instance&& other) noexcept;
  Instance& operator=(Instance&& other) noexcept;
  ~Instance();

  /// The plain call: copies `inputs` in, runs, and returns new arrays in the order of the program's
  /// outputs. Mutable inputs are updated in place. Buffers given to `bind_*` are not touched.
  std::vector<Array> run(const NamedArrays& inputs);

  /// The plain call, without waiting for the device. `inputs` have been read when it returns, and
  /// mutable ones are updated by the time that the future is ready. Runs take effect in the order
  /// of the calls, and the copies of one overlap the work of others. It does wait for host tasks,
  /// for the oldest of three runs in flight, and on the CPU.
  std::future<std::vector<Array>> run_async(const NamedArrays& inputs);

  /// The bound call: runs on the bound buffers, and returns when the device has finished. It copies
  /// and allocates nothing. Inputs and outputs start out bound to the buffers of the plain call.
  void run_bound();

  /// The bound call, ordered after the work now on a CUDA `stream` and before its later work. The
  /// host waits only for host tasks, or after a failure. The next call that waits reports its
  /// faults.
  void enqueue(CUstream_st* stream);

  /// The plain call on the caller's own memory, in the order of the program's inputs and outputs.
  /// On a GPU it is ordered on `stream` as `enqueue` is, and the memory must last until the stream
  /// has passed it; an index out of range is reported by a later call. On the CPU `stream` is null,
  /// and it waits.
  ///
  /// Any address will do. Buffers are copied on the device until their addresses have come back a
  /// few times, and from then on those that are aligned to 256 bytes are used in place.
  void run_on(std::span<const CallerBuffer> inputs, std::span<const CallerBuffer> outputs,
              CUstream_st* stream = nullptr);

  /// Waits for all runs so far. Throws RunError if one that was enqueued has failed.
  void synchronize();

  /// For the runs that follow. The value is converted to the scalar's type.
  void set_scalar(std::string_view name, double value);

  /// Binds the caller's memory on the plan's device. It must be aligned to 256 bytes and outlive
  /// the binding, and if the program writes it, it must overlap no other bound buffer.
  void bind_input(std::string_view name, void* memory, std::size_t bytes);
  void bind_output(std::string_view name, void* memory, std::size_t bytes);

  /// Copies to and from whichever buffer is bound.
  void write_input(std::string_view name, const Array& value);
  [[nodiscard]] Array read_output(std::string_view name);
  [[nodiscard]] Array read_state(std::string_view name);

  /// Empty, unless Mode::Auto found that a capture fails and went over to threads.
  [[nodiscard]] std::string why_not_captured() const;

  /// The thread that submitted each instruction in the latest run. Empty in Mode::Graph.
  [[nodiscard]] std::vector<std::thread::id> submitters() const;

  struct Parts;  ///< Opaque.

 private:
  friend class TimingInstance;
  std::unique_ptr<Parts> parts_;
};

}  // namespace braid
