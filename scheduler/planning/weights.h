#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/device/device.h>

#include <vector>

namespace braid::scheduler {

/// For each tensor, whether it is a constant that all its readers would round to TF32. The device's
/// copy is then rounded once and for all.
[[nodiscard]] std::vector<bool> find_rounded_weights(const Program& program, Device& device,
                                                     const KernelOptions& options);

/// To the nearest, and between two to the even.
[[nodiscard]] float round_to_tf32(float value);

/// A buffer for each tensor, set for the constants.
[[nodiscard]] std::vector<Buffer> place_weights(const Program& program, Device& device,
                                                const KernelOptions& options);

}  // namespace braid::scheduler
