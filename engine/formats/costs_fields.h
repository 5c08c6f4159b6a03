#pragma once

// How plan files and costs files both store a device and a kernel's cost. Readers throw InputError.

#include <braid/ir/attributes.h>
#include <braid/scheduler/planning/simulator.h>

#include <string>

namespace braid::files {

[[nodiscard]] Attributes fields_of(const scheduler::DeviceInfo& device);
[[nodiscard]] scheduler::DeviceInfo device_from(const Attributes& fields);

[[nodiscard]] Attributes fields_of(const scheduler::Cost& cost, const std::string& choice);
[[nodiscard]] scheduler::Cost cost_from(const Attributes& fields);
[[nodiscard]] std::string choice_from(const Attributes& fields);

/// A whole number in the range.
[[nodiscard]] std::int64_t count_from(const Attributes& fields, std::string_view name,
                                      std::int64_t lowest, std::int64_t highest);

}  // namespace braid::files
