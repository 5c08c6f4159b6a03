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
std::atomic<bool> abandons_calls = false;
std::atomic<int> calls_in_flight = 0;
std::atomic<int> brief_holds = 0;
unsigned long main_thread = 0;  // The one that runs signal handlers.

void refuse_after_fork() {
  if (!is_forked()) return;
  throw RunError(
      "Braid cannot run in a process that was forked after it had been used; start processes with "
      "multiprocessing's 'spawn' method, or fork before the first use");
}

/// A daemon thread that asked for the lock back during the exit would be unwound through a
/// destructor, which aborts. So the exit waits for such calls, and later ones keep the lock. After
/// Ctrl-C, whether that caused the exit or came during it, the calls are interrupted.
void finish_calls() {
  is_exiting = true;
  abandons_calls = PySys_GetObject("last_type") == PyExc_KeyboardInterrupt;
  while (calls_in_flight > 0 && !is_forked()) {
    if (PyErr_CheckSignals() != 0) {
      PyErr_Clear();
      abandons_calls = true;
    }
    const nb::gil_scoped_release release;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void translate_interrupt(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {
    // What a handler raised is set already. Otherwise this is a daemon thread, which ends quietly.
    if (PyErr_Occurred() == nullptr) PyErr_SetNone(PyExc_SystemExit);
  }
}

/// Python puts a thread to sleep if its lock is held, and waking takes longer than a small model's
/// run.
void spin_through_brief_holds() {
  if (brief_holds == 0) return;
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(30);
  while (brief_holds > 0 && std::chrono::steady_clock::now() < end) {
  }
}

void note_fork() {
  was_forked_after_use = has_been_used.load();
  main_thread = PyThread_get_thread_ident();
}

}  // namespace

bool is_forked() { return was_forked_after_use; }

BriefHold::BriefHold() { ++brief_holds; }

BriefHold::~BriefHold() { --brief_holds; }

EngineCall::EngineCall() {
  refuse_after_fork();
  has_been_used = true;
  if (is_exiting) return;
  ++calls_in_flight;
  state_ = PyEval_SaveThread();
}

EngineCall::~EngineCall() {
  if (state_ == nullptr) return;
  spin_through_brief_holds();
  PyEval_RestoreThread(state_);
  --calls_in_flight;
}

bool EngineCall::should_stop() {
  if (state_ == nullptr) return PyErr_CheckSignals() != 0;
  if (PyThread_get_thread_ident() != main_thread) return abandons_calls;
  PyEval_RestoreThread(state_);
  const bool has_raised = PyErr_CheckSignals() != 0;
  state_ = PyEval_SaveThread();
  return has_raised;
}

void bind_process(nb::module_& module) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, note_fork);
  nb::register_exception_translator(translate_interrupt);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(finish_calls));
  module.def("refuse_after_fork", refuse_after_fork);
}

}  // namespace braid::python
