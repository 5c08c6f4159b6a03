#include <braid/ir/interrupt.h>
#include <braid/ir/operators/control.h>
#include <braid/scheduler/execution/interruption.h>

#include <algorithm>
#include <future>
#include <set>

namespace braid::scheduler {
namespace {

constexpr double long_run_us = 50'000;
constexpr double affordable_bytes_per_us = 500;  // Saving then takes about a twentieth of the run.

}  // namespace

Interruption::Interruption(const VerifiedPlan& plan, Workspace& workspace)
    : program_(plan.program),
      workspace_(workspace),
      is_long_(has_loop(program_)),
      repays_saving_(is_long_) {
  if (!plan.device->info().is_host) return;
  double work_us = 0;
  for (const auto& kernel : plan.kernels) work_us += kernel ? kernel->cost_us : 0;
  std::set<TensorId> updated;
  std::size_t bytes = 0;
  for (const Instruction& instruction : program_.instructions) {
    for (const View& output : instruction.outputs) {
      const Tensor& tensor = program_.tensors[output.tensor];
      const bool outlives_run = tensor.role == Role::State || tensor.role == Role::Input;
      if (outlives_run && updated.insert(output.tensor).second) bytes += tensor.type.bytes();
    }
  }
  updated_.assign(updated.begin(), updated.end());
  if (is_long_) return;  // A loop may never end.
  is_long_ = work_us >= long_run_us;
  repays_saving_ = is_long_ && static_cast<double>(bytes) <= affordable_bytes_per_us * work_us;
}

void Interruption::guard(const Frame& frame, bool uses_threads,
                         const std::function<void()>& run) const {
  if (InterruptScope::current() == nullptr || !repays_saving_) {
    const InterruptScopeGuard no_scope(nullptr);
    return run();
  }
  std::vector<std::vector<std::byte>> saved;
  for (const TensorId id : updated_) {
    const std::byte* first = frame.address_of(id);
    saved.emplace_back(first, first + program_.tensors[id].type.bytes());
  }
  try {
    uses_threads ? run_on_another_thread(run) : run();
  } catch (const Interrupted&) {
    if (!workspace_.device()->info().is_host) workspace_.stop_loops([] {});
    for (std::size_t i = 0; i < saved.size(); ++i)
      std::ranges::copy(saved[i], frame.address_of(updated_[i]));
    throw;
  }
}

/// A thread that has joined a pool may sleep there while others do all the work. This keeps it out,
/// because it alone can notice an interrupt.
void Interruption::run_on_another_thread(const std::function<void()>& run) const {
  InterruptScope* scope = InterruptScope::current();
  std::future<void> done = std::async(std::launch::async, [&] {
    const InterruptScopeGuard guard(scope);
    run();
  });
  try {
    while (done.wait_for(InterruptScope::period) != std::future_status::ready) check_interrupt();
  } catch (const Interrupted&) {
    if (workspace_.device()->info().is_host) throw;
    workspace_.stop_loops([&] { done.wait(); });
  }
  done.get();
}

}  // namespace braid::scheduler
