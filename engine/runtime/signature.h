#pragma once

#include <braid/engine/model.h>
#include <braid/ir/onnx/graph.h>
#include <braid/scheduler/device/device.h>

#include <string>
#include <vector>

namespace braid {

/// "INPUT:AXIS", which names one open size, whatever other name it has.
[[nodiscard]] std::string axis_name(std::string_view input, std::size_t axis);

[[nodiscard]] InputTypes types_of(const NamedArrays& arrays);
[[nodiscard]] std::vector<SizedPort> ports_of(const Program& program,
                                              const std::vector<TensorId>& ids);
[[nodiscard]] std::vector<Port> declared(const std::vector<SizedPort>& ports);
[[nodiscard]] Port declared(const std::string& name, const onnx_import::Port& port);

/// The inputs that a model declares, and the rules that bind their open sizes. Sizes that share a
/// name may differ, since exporters name them loosely: only the graph knows which must agree. Every
/// InputError here says what was expected and what came.
class Signature {
 public:
  /// Throws InputError if `dims` names a size that the model does not have.
  Signature(const onnx_import::Graph& graph, Dims dims);
  Signature(const std::vector<Port>& inputs, Dims dims);

  /// The model has this input no longer.
  void remove(std::string_view name);

  /// The inputs that have no default, in the model's order.
  [[nodiscard]] std::vector<Port> required() const;

  /// With a number for each size that `dims` fixes.
  [[nodiscard]] Port with_dims(Port port) const;

  [[nodiscard]] scheduler::OpenSizes open_sizes() const;

  /// Throws InputError unless `given` has every required input.
  void require_all(const InputTypes& given) const;

  /// The types of the given inputs, and of the other required ones as far as `dims` and the given
  /// ones settle their sizes.
  [[nodiscard]] InputTypes resolve(const InputTypes& given) const;

  /// The types for `sizes`. Any other open size is as in `like`, or else 1 if it is a first axis.
  [[nodiscard]] InputTypes resolve(const Dims& sizes, const InputTypes& like) const;

  /// The names that `dims` or `types`, from `resolve`, give one value.
  [[nodiscard]] Dims sizes_in(const InputTypes& types) const;

  /// The first two sizes in `types` that share a name and differ, in words. Empty if none do.
  [[nodiscard]] std::string describe_difference(const InputTypes& types) const;

 private:
  struct Input {
    Port port;
    bool has_default = false;
    bool is_read = true;  ///< Otherwise no shape can change a result, and any is taken.
  };

  /// An open size of an input whose type is known.
  struct Occurrence {
    std::string name;
    std::int64_t value;
    std::string input;
  };

  [[nodiscard]] std::vector<Occurrence> occurrences(const InputTypes& types) const;
  void check_names(const InputTypes& given) const;
  void check_dims(const Dims& dims) const;

  std::vector<Input> inputs_;
  Dims dims_;
};

}  // namespace braid
