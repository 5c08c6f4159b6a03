#pragma once

#include <braid/engine/model.h>
#include <braid/ir/onnx/graph.h>
#include <braid/ir/onnx/import.h>

#include <string>
#include <vector>

namespace braid {

/// The inputs that a model declares, and the rules that bind their open sizes. A size with no name
/// is called "INPUT:AXIS". Every InputError here says what was expected and what came.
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

  /// The open sizes that `types`, from `resolve`, settle.
  [[nodiscard]] Dims sizes_in(const onnx_import::InputTypes& types) const;

 private:
  struct Input {
    onnx_import::Port port;
    bool has_default = false;
    bool is_read = true;  ///< Otherwise no shape can change a result, and any is taken.
  };

  void check_names(const NamedArrays& given) const;
  void check_dims() const;

  std::vector<Input> inputs_;
  Dims dims_;
};

}  // namespace braid
