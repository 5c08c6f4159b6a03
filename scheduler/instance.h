#pragma once

#include <braid/scheduler/controller.h>
#include <braid/scheduler/frame.h>
#include <braid/scheduler/plan.h>
#include <braid/scheduler/stream_set.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace braid::scheduler {

/// How a plan's commands reach the device.
enum class Submission : std::uint8_t {
  InOrder,  ///< From the calling thread.
  Units,    ///< Through the controller.
  Replay,   ///< As a captured graph. The plan must have no host task.
};

/// One caller's memory and streams for a plan. One thread uses it at a time, and every call
/// returns with its streams idle.
class Instance {
 public:
  /// `executor`, if given, replaces oneTBB.
  Instance(std::shared_ptr<const Plan> plan, Submission submission, std::size_t units = 1,
           std::unique_ptr<Executor> executor = nullptr);

  /// The plain call. There is an array of the right type for each input, in the program's order.
  std::vector<Array> run(std::span<const Array> inputs);

  void run_bound();

  /// Runs for the sake of timing, on whatever the plain call's buffers hold. Bad indices are
  /// ignored.
  void rehearse();

  /// Puts an input or output of the bound call in the caller's memory. Throws InputError if that
  /// memory is too small, misaligned, or out of the device's reach.
  void bind(TensorId id, std::byte* memory, std::size_t bytes);

  /// Copy to and from the bound call's buffer for an input, an output or state.
  void write(TensorId id, const Array& value);
  [[nodiscard]] Array read(TensorId id);

  [[nodiscard]] const std::vector<std::thread::id>& submitters() const {
    return streams_.submitters();
  }

 private:
  /// A graph freezes addresses, so each set of buffers has its own.
  struct Binding {
    Binding(const Plan& plan, const std::vector<std::byte*>& tensors, std::byte* arena,
            IndexFault* faults)
        : frame(plan, tensors, arena, faults) {}

    Frame frame;
    std::unique_ptr<Graph> graph;
  };

  [[nodiscard]] std::unique_ptr<Binding> make_binding(const std::vector<std::byte*>& addresses);
  void check_bound_overlap() const;
  void submit(Binding& binding);
  void upload(std::byte* to, const Array& value);
  void download(const Array& value, const std::byte* from);

  /// Issues `work`, waits for it, and leaves nothing in flight if it fails.
  template <class Work>
  void complete(Work&& work);

  std::shared_ptr<const Plan> plan_;
  Submission submission_;
  Buffer arena_;
  Buffer faults_;
  std::vector<Buffer> buffers_;              ///< For each tensor outside the arena.
  std::vector<std::byte*> bound_addresses_;  ///< The same, but for what the caller has bound.
  StreamSet streams_;
  std::optional<Controller> controller_;
  std::unique_ptr<Binding> plain_;
  std::unique_ptr<Binding> bound_;  ///< Made by the first bound call after a change.
  bool is_rebound_ = false;
};

}  // namespace braid::scheduler
