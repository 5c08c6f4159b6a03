#pragma once

#include <braid/scheduler/execution/async_slot.h>
#include <braid/scheduler/execution/binding_cache.h>
#include <braid/scheduler/execution/scalars.h>
#include <braid/scheduler/execution/staging.h>
#include <braid/scheduler/execution/submitter.h>
#include <braid/scheduler/execution/workspace.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <array>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace braid::scheduler {

/// Runs a verified plan in a workspace. It does the work of one braid::Instance. One thread uses
/// the workspace at a time. All runs pass through its origin stream, so they take effect in the
/// order of the calls.
class PlanRunner {
 public:
  static constexpr int normal_priority_level = 2;

  /// In a workspace of its own.
  PlanRunner(std::shared_ptr<const VerifiedPlan> plan, Submission submission, std::size_t units = 1,
             int priority_level = normal_priority_level);

  /// Taking turns with other plans. They overwrite its buffers, so the bound call needs all of its
  /// inputs and outputs bound.
  ///
  /// `steady_inputs` are the positions of those that `run_on` is expected to use in place. They may
  /// be all of a model's weights, so they get buffers only once a call needs those.
  PlanRunner(std::shared_ptr<const VerifiedPlan> plan, Submission submission, std::size_t units,
             std::shared_ptr<Workspace> workspace, std::vector<std::size_t> steady_inputs = {});
  ~PlanRunner() { submitter_.streams().drain(); }

  /// These do ahead what the first call would do besides running.
  void reserve_staging();
  void capture();

  /// Short graphs take less memory, and their runs more of the host's time. See Submission::Head.
  void shorten_graphs(bool are_short);

  /// About how much memory its frames and graphs take.
  [[nodiscard]] std::size_t bytes() const;

  /// The plain call. There is an array of the right type for each input, in the program's order.
  std::vector<Array> run(std::span<const Array> inputs);
  std::future<std::vector<Array>> run_async(std::span<const Array> inputs);

  void run_bound();

  /// The bound call, on the workspace's origin stream. It does not wait for the device.
  void start_bound();

  /// The bound call, between the earlier and the later work of the caller's own stream.
  void enqueue(void* stream_handle);

  /// The same on the caller's memory: a buffer for each input and then each output. On the host,
  /// with no stream, it returns when the run has finished. If the caller is capturing a graph from
  /// the stream, the run becomes part of that.
  void run_on(std::span<const ExternalBuffer> externals, void* stream_handle);

  /// The same with no stream, on any device.
  void run_and_wait(std::span<const ExternalBuffer> externals);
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
  [[nodiscard]] Stream& origin() const { return submitter_.streams().origin(); }
  [[nodiscard]] Allocator allocator_for(Workspace::Region region) const;
  [[nodiscard]] std::unique_ptr<Frame> make_frame(const std::vector<Buffer>& buffers) const;

  /// On the host, a frame that reads large inputs where they lie, as a decoder's cache. Null if
  /// copying them is cheaper.
  [[nodiscard]] std::unique_ptr<Frame> frame_that_reads(std::span<const Array> inputs) const;
  [[nodiscard]] Binding& bound();
  [[nodiscard]] Staging& staging();

  /// Takes its memory from the workspace, and forgets all that had the earlier addresses.
  void place();

  /// Every call starts with this, since another plan may have made the workspace move.
  void follow_workspace() {
    if (!unbuffered_inputs_.empty()) buffer_all_inputs();
    if (generation_ != workspace_->generation()) place();
  }

  /// The same for `run_on`, which may do without some buffers.
  void follow_workspace(std::span<const ExternalBuffer> externals);
  void buffer_all_inputs();

  [[nodiscard]] CachedBinding& binding_for(std::span<const ExternalBuffer> externals);
  void submit_on(CachedBinding& entry, std::span<const ExternalBuffer> externals);

  void for_each_binding(const std::function<void(Binding&)>& visit);
  void warm_up();
  void attach_state();
  void await_updates_of(std::span<const Array> inputs);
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
  std::shared_ptr<Workspace> workspace_;
  std::optional<std::uint64_t> generation_;  ///< The workspace's, when the addresses were taken.
  std::byte* arena_ = nullptr;
  std::vector<Buffer> buffers_;                 ///< For each tensor outside the arena.
  std::vector<Buffer> bound_buffers_;           ///< The same, but for what the caller has bound.
  std::vector<std::size_t> unbuffered_inputs_;  ///< While there are any, `plain_` has no frame.
  Scalars scalars_;
  Submitter submitter_;
  Binding plain_;
  Binding bound_;  ///< Unused until something is bound. A change takes its frame away.
  bool is_rebound_ = false;
  std::optional<Staging> staging_;
  std::optional<BindingCache> binding_cache_;
  std::array<std::unique_ptr<AsyncSlot>, 3> async_slots_;
  std::size_t async_runs_started_ = 0;
};

}  // namespace braid::scheduler
