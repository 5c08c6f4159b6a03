#pragma once

#include <braid/scheduler/execution/async_slot.h>
#include <braid/scheduler/execution/binding_cache.h>
#include <braid/scheduler/execution/scalars.h>
#include <braid/scheduler/execution/staging.h>
#include <braid/scheduler/execution/submitter.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <array>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace braid::scheduler {

/// Runs a verified plan, on memory and streams of its own. It does the work of one braid::Instance.
/// One thread uses it at a time. All runs pass through the origin stream, so they take effect in
/// the order of the calls.
class PlanRunner {
 public:
  static constexpr int normal_priority_level = 2;

  PlanRunner(std::shared_ptr<const VerifiedPlan> plan, Submission submission, std::size_t units = 1,
             int priority_level = normal_priority_level);
  ~PlanRunner() { submitter_.streams().drain(); }

  /// The plain call. There is an array of the right type for each input, in the program's order.
  std::vector<Array> run(std::span<const Array> inputs);
  std::future<std::vector<Array>> run_async(std::span<const Array> inputs);

  void run_bound();

  /// The bound call, between the earlier and the later work of the caller's own stream.
  void enqueue(void* stream_handle);

  /// The same on the caller's memory: a buffer for each input and then each output. On the host,
  /// with no stream, it returns when the run has finished.
  void run_on(std::span<const ExternalBuffer> externals, void* stream_handle);
  void synchronize();

  /// Runs for the sake of timing, on whatever the plain call's buffers hold. Bad indices are
  /// ignored.
  void run_for_timing();

  /// For `run_for_timing`, after TunablePlan has exchanged some kernels. They must check indices
  /// only where the old ones did.
  void notice_new_kernels();

  /// Puts an input or output of the bound call in the caller's memory. Throws InputError if that
  /// memory is too small, misaligned, or out of the device's reach.
  void bind(TensorId id, std::byte* memory, std::size_t bytes);
  void set_scalar(std::string_view name, double value);

  /// Copy to and from the bound call's buffer for an input, an output or state.
  void write(TensorId id, const Array& value);
  [[nodiscard]] Array read(TensorId id);

  void observe(std::shared_ptr<LaunchObserver> observer) {
    submitter_.streams().observe(std::move(observer));
  }

  [[nodiscard]] const std::vector<std::thread::id>& submitters() const {
    return submitter_.streams().submitters();
  }

  [[nodiscard]] const std::string& why_not_captured() const {
    return submitter_.why_not_captured();
  }

 private:
  /// The caller's latest stream, and the event that joins it to the origin. Between calls the event
  /// holds all runs that are not complete, asynchronous ones aside.
  struct CallerStream {
    void* handle = nullptr;
    std::unique_ptr<Stream> stream;
    std::unique_ptr<Event> event;
  };

  [[nodiscard]] Stream& origin() const { return submitter_.streams().origin(); }
  [[nodiscard]] std::unique_ptr<Frame> make_frame(const std::vector<Buffer>& buffers,
                                                  Buffer faults) const;
  [[nodiscard]] Binding& bound();
  Stream& wrap_caller_stream(void* stream_handle);
  void await_updates_of(std::span<const Array> inputs);
  void check_enqueued_runs();
  void upload(TensorId id, const Array& value);

  /// Issues `work`, and leaves nothing in flight if that fails.
  template <class Work>
  void guarded(Work&& work);

  /// The same, and waits for it.
  template <class Work>
  void complete(Work&& work);

  /// Issues `work` to the origin, between the earlier and the later work of `caller_stream`.
  template <class Work>
  void issue_via_origin(Stream& caller_stream, Work&& work);

  /// Issues `work` to `caller_stream` itself, which spares a graph two waits between streams. The
  /// origin waits for it.
  template <class Work>
  void issue_directly(Stream& caller_stream, Work&& work);

  std::shared_ptr<const VerifiedPlan> plan_;
  int priority_level_;
  Buffer arena_;
  Buffer faults_;                      ///< Of the plain and the bound call.
  std::vector<Buffer> buffers_;        ///< For each tensor outside the arena.
  std::vector<Buffer> bound_buffers_;  ///< The same, but for what the caller has bound.
  Scalars scalars_;
  Submitter submitter_;
  Binding plain_;
  Binding bound_;  ///< Unused until something is bound. A change takes its frame away.
  bool is_rebound_ = false;
  std::optional<Staging> staging_;
  std::optional<BindingCache> binding_cache_;
  CallerStream caller_;
  bool has_enqueued_ = false;  ///< Runs whose outcome nobody has looked at yet.
  std::array<std::unique_ptr<AsyncSlot>, 3> async_slots_;
  std::size_t async_runs_started_ = 0;
};

}  // namespace braid::scheduler
