#include "process.h"

#include <braid/ir/error.h>

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "bindings.h"

namespace braid::python {
namespace {

std::atomic<bool> has_been_used = false;
std::atomic<bool> was_forked_after_use = false;
std::atomic<bool> is_exiting = false;
std::atomic<int> calls_in_flight = 0;

void refuse_after_fork() {
  if (!is_forked()) return;
  throw RunError(
      "Braid cannot run in a process that was forked after it had been used; start processes with "
      "multiprocessing's 'spawn' method, or fork before the first use");
}

/// A daemon thread that asked for the lock back during the exit would be unwound through a
/// destructor, which aborts. So the exit waits for such calls, and later ones keep the lock.
void finish_calls() {
  is_exiting = true;
  const nb::gil_scoped_release release;
  while (calls_in_flight > 0 && !is_forked())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

bool is_forked() { return was_forked_after_use; }

EngineCall::EngineCall() {
  refuse_after_fork();
  has_been_used = true;
  if (is_exiting) return;
  ++calls_in_flight;
  state_ = PyEval_SaveThread();
}

EngineCall::~EngineCall() {
  if (state_ == nullptr) return;
  PyEval_RestoreThread(state_);
  --calls_in_flight;
}

void bind_process(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { was_forked_after_use = has_been_used.load(); });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(finish_calls));
  module.def("refuse_after_fork", refuse_after_fork);
}

}  // namespace braid::python
