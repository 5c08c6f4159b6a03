#pragma once

// A plan file's contents, apart from any device.

#include <braid/engine/compile/provenance.h>
#include <braid/engine/options.h>
#include <braid/engine/plan.h>
#include <braid/scheduler/planning/memory_plan.h>
#include <braid/scheduler/planning/simulator.h>

#include <filesystem>
#include <string>
#include <vector>

namespace braid::plan_file {

inline constexpr int format_version = 1;

/// One plan as a file holds it, before it has kernels on a device.
struct SavedPlan {
  Options options;  ///< The mode and threads as they were asked for, and the rest as resolved.
  scheduler::DeviceInfo target;
  Provenance provenance;
  Specialisation specialisation;
  Program program;
  std::vector<scheduler::Cost> costs;
  std::vector<std::size_t> scratch_bytes;
  scheduler::Schedule schedule;
  scheduler::MemoryPlan memory;
};

/// All verified. Throws InputError with the line, or VerificationError.
[[nodiscard]] std::vector<SavedPlan> read(const std::filesystem::path& path);

/// The digest of the weights that a plan file names; empty if it names none or cannot be read.
[[nodiscard]] std::string weights_named_by(const std::filesystem::path& path);

/// Lowers a plan from `read` on the device that is wanted. Throws InputError if the options would
/// change its kernels.
[[nodiscard]] Plan ready(const SavedPlan& saved, const Options& wanted);

}  // namespace braid::plan_file
