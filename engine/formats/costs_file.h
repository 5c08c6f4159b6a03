#pragma once

// What kernels cost on one device, as JSON. docs/policies.md has the format.

#include <braid/scheduler/planning/simulator.h>

#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace braid {

/// One kernel's entry in a costs file.
struct SavedKernel {
  std::string signature;
  scheduler::Cost cost;
  std::string choice;
};

/// One model with its sizes and settings. Provenance describes the fields that it also has.
struct SavedProgram {
  std::string precision;  ///< Empty if the file does not say.
  std::set<std::string> accepted;
  bool merges = true;
  bool costs_measured = false;
  std::size_t tuned_streams = 0;
  std::vector<SavedKernel> kernels;  ///< In the order of the program after the passes.
};

/// The contents of a costs file.
struct SavedCosts {
  scheduler::DeviceInfo device;
  std::map<std::string, SavedProgram> programs;  ///< By Provenance::source.
};

/// Throws InputError, naming the file.
[[nodiscard]] SavedCosts read_costs(const std::filesystem::path& path);

}  // namespace braid
