#pragma once

// A release may make other kernels of a model than the one that measured it. So a kernel's cost is
// found by its signature and by which occurrence of that it is, and the rest are estimated.

#include <braid/engine/formats/costs_file.h>
#include <braid/scheduler/planning/lowered_plan.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

/// A signature without its attributes. Kernels that agree in this cost about the same.
[[nodiscard]] std::string_view without_attributes(std::string_view signature);

/// What one program of a costs file, which must outlive this, has for each instruction of another.
class CostsLookup {
 public:
  CostsLookup(const SavedProgram& saved, const Program& program);

  /// How many instructions have a figure of their own.
  [[nodiscard]] std::size_t found() const { return found_; }

  /// How many of the others are like a saved kernel, but for their attributes or their number.
  [[nodiscard]] std::size_t alike() const { return alike_; }

  /// The tuned kernel of each instruction, or empty.
  [[nodiscard]] const std::vector<std::string>& choices() const { return choices_; }

  /// The costs on `device`, the file's, of the program that `plan` has lowered.
  [[nodiscard]] std::vector<scheduler::Cost> costs(const scheduler::LoweredPlan& plan,
                                                   const scheduler::DeviceInfo& device) const;

 private:
  std::vector<const SavedKernel*> kernels_;  ///< Null if there is none alike.
  std::vector<std::string> choices_;
  std::size_t found_ = 0;
  std::size_t alike_ = 0;
};

}  // namespace braid
