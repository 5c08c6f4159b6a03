#pragma once

// The settings of a plan file.

#include <braid/engine/options.h>
#include <braid/ir/attributes.h>

namespace braid::settings {

[[nodiscard]] Attributes fields_of(const Options& options);

/// A setting that is newer than the file keeps its default. Throws InputError.
[[nodiscard]] Options options_from(const Attributes& fields);

/// `wanted` with the settings that decided a saved plan's kernels. Throws InputError if it asks for
/// other ones.
[[nodiscard]] Options with_kernels_of(const Options& saved, const Options& wanted);

}  // namespace braid::settings
