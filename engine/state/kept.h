#pragma once

// Programs that keep some of their inputs and outputs on the device, as state.

#include <braid/engine/model.h>
#include <braid/ir/onnx/growth/reserves.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace braid {

using onnx_import::RowRange;

/// The state, an int64 scalar, in which the device holds the length of the state that grows.
inline constexpr const char* rows_state = onnx_import::Reserves::rows_input;

[[nodiscard]] Value rows_in(Builder& builder);

/// `program`, with that length for this input, and `added` more rows afterwards.
[[nodiscard]] Program counting_rows(Program program, const std::string& input, std::int64_t added);

/// An output of one call that is an input of the next. The state has the input's name.
struct Kept {
  std::string input;
  std::string output;
  std::optional<std::int64_t> axis;  ///< Along which it grows, at the start of a *reserve*.
};

/// Throws InputError unless state of the type `input` can take its `output`.
void require_alike(const TensorType& input, const TensorType& output, const Kept& kept);

/// How state that grows is stored.
struct ReserveForm {
  std::int64_t capacity = 0;
  std::optional<DType> dtype;  ///< In place of float32.
};

struct KeepingProgram {
  Program program;
  Dims rows;  ///< After a run, by the name of each state that grows.
};

/// At the program's true sizes, which is right for any model. The capacity is doubled until the
/// outputs fit. An input or output that the program lacks is passed over.
[[nodiscard]] KeepingProgram keep_state(Program program, const std::vector<Kept>& kept,
                                        ReserveForm form);

/// One program for all of `rows`, in which the state that grows is appended to in place. The rest
/// is left for `keep_state`. `types` are for the most rows. See `import_with_reserves`.
[[nodiscard]] onnx_import::Imported import_for_rows(
    const onnx_import::Graph& graph, const InputTypes& types, const NamedArrays& values,
    const std::vector<Kept>& kept, const std::map<std::string, std::int64_t>& growing_inputs,
    const RowRange& rows, const ReserveForm& form);

/// `capacity`, doubled until it holds `rows`.
[[nodiscard]] std::int64_t capacity_for(std::int64_t rows, std::int64_t capacity);

/// The lengths that share a plan with a call that adds `added` rows to `rows`, which is not zero.
/// They end where a reserve does, since a GPU skips the dead rows when it has one query. Otherwise
/// dead rows cost time, so that ranges start short. None goes beyond `most_rows`.
[[nodiscard]] RowRange range_around(std::int64_t rows, std::int64_t added,
                                    std::int64_t first_capacity, bool is_on_host,
                                    std::int64_t most_rows = INT64_MAX);

}  // namespace braid
