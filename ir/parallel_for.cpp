#include <braid/ir/interrupt.h>
#include <braid/ir/parallel_for.h>

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

namespace braid {

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body) {
  // From a caller's own task, the loop must neither be cancelled along with it, and so skip indices
  // unnoticed, nor run its siblings while waiting, since they may want a lock that it holds.
  tbb::task_group_context context(tbb::task_group_context::isolated);
  const auto in_scope = [&body, scope = InterruptScope::current()](std::size_t index) {
    const InterruptScopeGuard guard(scope);
    body(index);
  };
  // One index at a time, so that the caller, who alone notices an interrupt, has work until the
  // end.
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(std::size_t{0}, count, in_scope, tbb::simple_partitioner(), context);
  });
}

}  // namespace braid
