#pragma once

#include <braid/ir/error.h>

namespace braid::scheduler {

/// An instruction did something that a graph cannot hold. Issued directly, it might be fine.
class CaptureError : public RunError {
 public:
  using RunError::RunError;
};

}  // namespace braid::scheduler
