#pragma once

#include <braid/ir/evaluator.h>
#include <braid/ir/program.h>

#include <optional>

namespace braid::passes {

struct Settings {
  bool fuse = true;
  std::optional<DType> narrow_to;  ///< The half type to do float32 work in.
};

/// All the passes that `settings` ask for, in order.
[[nodiscard]] Program optimize(Program program, const Settings& settings,
                               const Evaluator& evaluator);

}  // namespace braid::passes
