#pragma once

// What kernels cost on one device, as JSON. docs/policies.md has the format.

#include <braid/engine/provenance.h>
#include <braid/scheduler/simulator.h>

#include <filesystem>
#include <string>
#include <vector>

namespace braid {

struct SavedCosts {
  scheduler::DeviceInfo device;
  Provenance provenance;
  std::vector<std::string> signatures;  ///< Of the instructions after the passes.
  std::vector<scheduler::Cost> costs;
};

/// Those of the program whose digest is `source`. Throws InputError, naming the file.
[[nodiscard]] SavedCosts read_costs(const std::filesystem::path& path, const std::string& source);

}  // namespace braid
