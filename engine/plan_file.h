#pragma once

// Plans on disk: the schedule as text, and the weights beside it. docs/plan-files.md has the
// format. A Model opens such a file too.

#include <braid/engine/plan.h>

#include <filesystem>
#include <vector>

namespace braid {

/// Writes plans for different input shapes to one file. A failure, which throws RunError, leaves
/// any earlier file and its weights whole. Throws UnsupportedError for a host or device task.
void save_plans(const std::filesystem::path& path, const std::vector<Plan>& plans);

/// Verifies the plans and readies their kernels, with no planning or tuning. Of `options`, only the
/// device, mode, threads and priority apply. Throws InputError with the line, or VerificationError.
[[nodiscard]] std::vector<Plan> load_plans(const std::filesystem::path& path,
                                           const Options& options = {});

/// As `load_plans`, but needs no device. Gives the number of plans.
std::size_t verify_plans(const std::filesystem::path& path);

/// Adds what the plan's kernels cost to a file for Options::costs, or makes that file.
void save_costs(const std::filesystem::path& path, const Plan& plan);

}  // namespace braid
