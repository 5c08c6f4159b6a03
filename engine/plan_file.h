#pragma once

// Plans on disk: the schedule as text, and the weights beside it. docs/formats.md has the
// format. A Model opens such a file too.

#include <braid/engine/instance.h>
#include <braid/engine/plan.h>
#include <braid/engine/sizes.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <vector>

namespace braid {

/// Writes plans for different input shapes to one file. A failure, which throws RunError, leaves
/// any earlier file and its weights whole. Throws UnsupportedError for a host or device task, and
/// InputError if the file is a plan's model, weights or costs, or is otherwise in Options::files.
/// A model's `outputs` give their names to the sizes that differ among the plans.
void save_plans(const std::filesystem::path& path, const std::vector<Plan>& plans,
                const std::vector<Port>& outputs = {});

/// The same for plans that are made in turn, so that only one need be in memory at a time.
void save_plans(const std::filesystem::path& path, std::size_t count,
                const std::function<Plan(std::size_t index)>& make_plan,
                const std::vector<Port>& outputs = {});

/// Verifies the plans and readies their kernels, with no planning or tuning. Each keeps its
/// schedule unless `options` ask for streams, a policy or a budget. Throws InputError with the
/// line, or if `options` would change the kernels; throws VerificationError for a race or a
/// deadlock.
[[nodiscard]] std::vector<Plan> load_plans(const std::filesystem::path& path,
                                           const Options& options = {});

/// As `load_plans`, but needs no device. Gives the number of plans.
std::size_t verify_plans(const std::filesystem::path& path);

/// The same kernels, scheduled with the costs that they show in a traced run on one stream, where
/// caches are as cold as in any real run. It runs the plan as `trace` does, and fails as that does.
[[nodiscard]] Plan measure_costs(const Plan& plan, const NamedArrays& inputs = {});

/// Adds what the plan's kernels cost to a file for Options::costs, or makes that file.
void save_costs(const std::filesystem::path& path, const Plan& plan);

}  // namespace braid
