#pragma once

// Living in an interpreter that has a lock, and that may fork or exit at any time.

#include <braid/ir/interrupt.h>

#include <Python.h>

#include <memory>
#include <utility>

namespace braid::python {

/// Whether this process was forked from one that had used the engine. The engine's threads, the
/// locks that they held and CUDA are then lost.
[[nodiscard]] bool is_forked();

/// Surrounds each call into the engine, and lets other Python threads run meanwhile. A long call
/// runs Python's signal handlers, and ends with what they raise. Throws RunError if `is_forked`.
class EngineCall {
 public:
  EngineCall();
  EngineCall(const EngineCall&) = delete;
  EngineCall& operator=(const EngineCall&) = delete;
  ~EngineCall();

 private:
  [[nodiscard]] bool should_stop();

  PyThreadState* state_ = nullptr;
  InterruptScope scope_{[this] { return should_stop(); }};
};

/// While it lives, this thread holds the interpreter's lock, but will give it up within
/// microseconds. An EngineCall that ends meanwhile spins for the lock, and does not sleep.
class BriefHold {
 public:
  BriefHold();
  BriefHold(const BriefHold&) = delete;
  BriefHold& operator=(const BriefHold&) = delete;
  ~BriefHold();
};

/// An engine object that Python owns. A forked child leaks it, because its destructor would wait
/// for threads that are not there.
template <class T>
class Owned {
 public:
  explicit Owned(T object) : object_(std::make_unique<T>(std::move(object))) {}
  Owned(Owned&&) noexcept = default;
  Owned& operator=(Owned&&) = delete;
  ~Owned() {
    if (is_forked()) leaked_ = object_.release();
  }

  T& operator*() const { return *object_; }
  T* operator->() const { return object_.get(); }

 private:
  static inline T* leaked_ = nullptr;
  std::unique_ptr<T> object_;
};

}  // namespace braid::python
