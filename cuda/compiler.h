#pragma once

#include <braid/cuda/disk_cache.h>

#include <string>

namespace braid::cuda {

/// NVRTC, behind a disk cache. It needs no GPU, and any number of threads may use it.
class Compiler {
 public:
  /// `architecture` is the compute capability times ten: 90.
  Compiler(int architecture, DiskCache cache);

  /// A cubin, not PTX, which a driver older than NVRTC would refuse. `source` may include the
  /// embedded sources. Throws RunError with the compiler's log.
  [[nodiscard]] std::string compile(const std::string& source) const;

  /// All that the result depends on, but for the source.
  [[nodiscard]] const std::string& identity() const { return identity_; }

 private:
  std::string target_;
  std::string identity_;
  DiskCache cache_;
};

}  // namespace braid::cuda
