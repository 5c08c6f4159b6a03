#pragma once

#include <braid/engine/model.h>
#include <braid/ir/onnx/graph.h>
#include <braid/ir/onnx/import.h>

#include <string>
#include <vector>

namespace braid {

/// "INPUT:AXIS", which names one open size, whatever other name it has.
[[nodiscard]] std::string axis_name(std::string_view input, std::size_t axis);

/// The inputs that a model declares, and the rules that bind their open sizes. Sizes that share a
/// name may differ, since exporters name them loosely: only the graph knows which must agree. Every
/// InputError here says what was expected and what came.
class Signature {
 public:
  /// Throws InputError if `dims` names a size that the model does not have.
  Signature(const onnx_import::Graph& graph, Dims dims);
  Signature(const Program& program, Dims dims);

  /// The inputs that have no default, in the model's order.
  [[nodiscard]] std::vector<std::string> required() const;

  /// Throws InputError unless `given` has every required input.
  void require_all(const NamedArrays& given) const;

  /// The types of the given inputs, and of the other required ones as far as `dims` and the given
  /// ones settle their sizes.
  [[nodiscard]] onnx_import::InputTypes resolve(const NamedArrays& given) const;

  /// The names that `dims` or `types`, from `resolve`, give one value.
  [[nodiscard]] Dims sizes_in(const onnx_import::InputTypes& types) const;

  /// The first two sizes in `types` that share a name and differ, in words. Empty if none do.
  [[nodiscard]] std::string describe_difference(const onnx_import::InputTypes& types) const;

 private:
  struct Input {
    onnx_import::Port port;
    bool has_default = false;
    bool is_read = true;  ///< Otherwise no shape can change a result, and any is taken.
  };

  /// An open size of an input whose type is known.
  struct Occurrence {
    std::string name;
    std::int64_t value;
    std::string input;
  };

  [[nodiscard]] std::vector<Occurrence> occurrences(const onnx_import::InputTypes& types) const;
  void check_names(const NamedArrays& given) const;
  void check_dims() const;

  std::vector<Input> inputs_;
  Dims dims_;
};

}  // namespace braid
