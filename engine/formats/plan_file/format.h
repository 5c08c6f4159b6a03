#pragma once

// A plan file's contents, apart from any device.

#include <braid/engine/compile/compile_cache.h>
#include <braid/engine/compile/provenance.h>
#include <braid/engine/plan.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace braid::plan_file {

/// Version 2 adds templates and the names of sizes. A file that needs neither says 1, so that older
/// readers open it.
inline constexpr int format_version = 2;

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

/// What tells the plans of a file apart.
struct Heading {
  std::vector<SizedPort> inputs;
  std::vector<SizedPort> outputs;
  Specialisation specialisation;
};

[[nodiscard]] Heading heading_of(const Program& program, const Specialisation& specialisation);

struct StoredPlan {
  Heading heading;

  /// Verified. It throws as `read` does.
  std::function<std::shared_ptr<const SavedPlan>()> load;
};

/// The model's names for open sizes of its outputs, by "OUTPUT:AXIS".
using SizeNames = std::map<std::string, std::string>;

struct Contents {
  std::vector<StoredPlan> plans;
  SizeNames size_names;  ///< Only those that the plans do not show.
};

/// Plans that are written out are verified here, and those of a template each time that they are
/// loaded. Throws InputError with the line, or VerificationError.
[[nodiscard]] Contents read(const std::filesystem::path& path);

/// The digest of the weights that a plan file names; empty if it names none or cannot be read.
[[nodiscard]] std::string weights_named_by(const std::filesystem::path& path);

/// Lowers a plan from `read` on the device that is wanted. Throws InputError if the options would
/// change its kernels.
[[nodiscard]] Plan ready(const SavedPlan& saved, const Options& wanted, CompileCache& cache);

}  // namespace braid::plan_file
