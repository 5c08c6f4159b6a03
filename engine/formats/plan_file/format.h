#pragma once

// A plan file's contents, apart from any device.

#include <braid/engine/compile/provenance.h>
#include <braid/engine/plan.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <filesystem>
#include <string>
#include <vector>

namespace braid::plan_file {

inline constexpr int format_version = 1;

/// One plan as a file holds it, before it has kernels on a device.
struct SavedPlan {
  scheduler::VerifiedSchedule verified;
  Options options;  ///< The mode and threads as they were asked for, and the rest as resolved.
  scheduler::DeviceInfo target;
  Provenance provenance;
  Specialisation specialisation;
  std::vector<scheduler::Cost> costs;

  [[nodiscard]] const Program& program() const { return verified.program(); }
};

/// All verified. Throws InputError with the line, or VerificationError.
[[nodiscard]] std::vector<SavedPlan> read(const std::filesystem::path& path);

/// The digest of the weights that a plan file names; empty if it names none or cannot be read.
[[nodiscard]] std::string weights_named_by(const std::filesystem::path& path);

/// Lowers a plan from `read` on the device that is wanted. Throws InputError if the options would
/// change its kernels.
[[nodiscard]] Plan ready(const SavedPlan& saved, const Options& wanted);

}  // namespace braid::plan_file
