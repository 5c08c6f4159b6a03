#pragma once

#include <braid/ir/passes/target.h>

namespace braid::testing {

/// Like a GPU whose products take only the layouts that libraries do.
struct LibraryTarget final : passes::Target {
  [[nodiscard]] bool is_gpu() const override { return true; }
  [[nodiscard]] bool runs_compound(const Instruction& /*instruction*/) const override {
    return true;
  }
  [[nodiscard]] bool takes_layout(const Instruction& /*product*/) const override { return false; }
};

}  // namespace braid::testing
