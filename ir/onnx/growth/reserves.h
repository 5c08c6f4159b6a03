#pragma once

// One program for a range of lengths of a cache that grows by `present = concat(past, new)`.

#include <braid/ir/onnx/import.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace braid::onnx_import {

/// How many rows the caches may have before a call, and how many the call appends.
struct RowRange {
  std::int64_t fewest = 0;
  std::int64_t most = 0;
  std::int64_t added = 0;
};

struct Reserves {
  /// The name of the program's further input, an int64 scalar: the rows that the caches have now.
  static constexpr const char* rows_input = "state/rows";

  struct Cache {
    std::string input;
    std::string output;
    std::int64_t axis;
    TensorType reserve;  ///< Of the state, which has the input's name. Unused rows must be zeros.
  };

  std::vector<Cache> caches;

  /// The inputs that are as much longer as the caches are, each with that axis. They are padded at
  /// its end, with anything.
  std::map<std::string, std::int64_t> growing_inputs;
  RowRange rows;
};

/// As `import_graph`, with `types` for the most rows. The caches are state that is appended to in
/// place, and are neither inputs nor outputs. For every length in the range, the results are those
/// of the graph at that length. Throws InputError, naming the node, if that cannot be proved.
[[nodiscard]] Imported import_with_reserves(const Graph& graph, const InputTypes& types,
                                            const InputValues& values, const Evaluator& evaluator,
                                            const Reserves& reserves,
                                            Pinning pinning = Pinning::Any);

}  // namespace braid::onnx_import
