#pragma once

// Living in an interpreter that has a lock, and that may fork or exit at any time.

#include <Python.h>

#include <memory>
#include <utility>

namespace braid::python {

/// Whether this process was forked from one that had used the engine. The engine's threads, the
/// locks that they held and CUDA are then lost.
[[nodiscard]] bool is_forked();

/// Surrounds each call into the engine, and lets other Python threads run meanwhile. Throws
/// RunError if `is_forked`.
class EngineCall {
 public:
  EngineCall();
  EngineCall(const EngineCall&) = delete;
  EngineCall& operator=(const EngineCall&) = delete;
  ~EngineCall();

 private:
  PyThreadState* state_ = nullptr;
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
