#pragma once

#include <braid/scheduler/device/device.h>

#include <functional>
#include <memory>

namespace braid::scheduler {

/// What Device::borrow_stream gives, if callers can capture graphs of their own on that device.
class CapturableStream : public Stream {
 public:
  /// It may allocate, and gives all that its work needs.
  using Submit = std::function<std::shared_ptr<const void>()>;

  [[nodiscard]] virtual bool is_capturing() const = 0;

  /// Captures as Device::capture does, and appends that to the caller's graph. What `submit` gives
  /// is kept for as long as that graph can run.
  virtual void add_to_capture(Stream& origin, const Submit& submit) = 0;
};

}  // namespace braid::scheduler
