#pragma once

#include <braid/cuda/disk_cache.h>

#include <cstdint>
#include <string>

namespace braid::cuda {

/// The highest architecture that NVRTC knows, and that a card of this one can run. Throws RunError
/// if NVRTC is missing, or the card is too old.
[[nodiscard]] int target_for(int architecture);

enum class Code : std::uint8_t {
  Native,    ///< A cubin if NVRTC knows the card, since a driver older than NVRTC refuses its PTX.
  Portable,  ///< PTX, which the driver compiles for any later card.
};

/// NVRTC, behind a disk cache. It needs no GPU, and any number of threads may use it.
class Compiler {
 public:
  /// `architecture` is the compute capability times ten: 90.
  Compiler(int architecture, DiskCache cache, Code code = Code::Native);

  /// A cubin or PTX. `source` may include the embedded sources. Throws RunError with the
  /// compiler's log.
  [[nodiscard]] std::string compile(const std::string& source) const;

  /// All that the result depends on, but for the source.
  [[nodiscard]] const std::string& identity() const { return identity_; }

 private:
  bool gives_ptx_;
  std::string target_;
  std::string identity_;
  DiskCache cache_;
};

}  // namespace braid::cuda
