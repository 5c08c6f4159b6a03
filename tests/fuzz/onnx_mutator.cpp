#include "fuzz/onnx_mutator.h"

#include <braid/engine/model.h>

#include <onnx_schema.pb.h>

#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "fuzz/edge_values.h"

namespace braid::fuzz {
namespace {

using namespace onnx_schema;

/// Lists every change that could be made to a model, and makes a few.
class OnnxMutator {
 public:
  explicit OnnxMutator(unsigned seed) : random_(seed) {}

  void mutate(ModelProto& model) {
    do {
      changes_.clear();
      for (auto& opset : *model.mutable_opset_import())
        offer([this, &opset] { opset.set_version(1 + below(25)); });
      visit(*model.mutable_graph());
      if (!changes_.empty()) changes_[below(changes_.size())]();
    } while (below(2) == 0);
  }

 private:
  int below(std::size_t end) { return static_cast<int>(random_() % end); }
  void offer(std::function<void()> change) { changes_.push_back(std::move(change)); }

  std::int64_t integer() { return draw_integer(random_); }

  float number() {
    constexpr std::array edges = {0.0F, -1.0F, 0.5F, 2.0F, 1e-9F, 1e9F, 3e38F, INFINITY, NAN};
    return edges[below(edges.size())];
  }

  template <class List, class Draw>
  void visit_list(
      List& list, Draw draw, const std::function<void()>& on_resize = [] {}) {
    offer([&list, draw, on_resize] {
      list.Add(draw());
      on_resize();
    });
    if (list.empty()) return;
    offer([&list, on_resize] {
      list.RemoveLast();
      on_resize();
    });
    for (int weight = 0; weight < 3; ++weight)
      offer([this, &list, draw] { list[below(list.size())] = draw(); });
  }

  void visit(TensorProto& tensor) {
    // A list's size follows its length, or the tensor would just be refused.
    const auto keep_size = [&tensor] {
      if (tensor.dims_size() == 1)
        tensor.set_dims(0, tensor.int64_data_size() + tensor.float_data_size());
    };
    if (tensor.data_type() == TensorProto::INT64)
      visit_list(
          *tensor.mutable_int64_data(), [this] { return integer(); }, keep_size);
    if (tensor.data_type() == TensorProto::FLOAT)
      visit_list(
          *tensor.mutable_float_data(), [this] { return number(); }, keep_size);
  }

  void visit(TypeProto::Tensor& type) {
    auto& sizes = *type.mutable_shape()->mutable_dim();
    offer([this, &type] { type.set_elem_type(1 + below(16)); });
    offer([this, &sizes] { sizes.Add()->set_dim_value(below(3)); });
    if (!sizes.empty()) offer([&sizes] { sizes.RemoveLast(); });
    for (auto& size : sizes) offer([this, &size] { size.set_dim_value(integer()); });
  }

  void visit(AttributeProto& attribute) {
    if (attribute.has_i()) offer([this, &attribute] { attribute.set_i(integer()); });
    if (attribute.has_f()) offer([this, &attribute] { attribute.set_f(number()); });
    if (attribute.has_t()) visit(*attribute.mutable_t());
    if (attribute.has_g()) visit(*attribute.mutable_g());
    if (attribute.type() == AttributeProto::INTS)
      visit_list(*attribute.mutable_ints(), [this] { return integer(); });
  }

  void visit(NodeProto& node) {
    static const std::vector<std::string> operators = onnx_operators();
    offer([this, &node] { node.set_op_type(operators[below(operators.size())]); });
    if (node.input_size() > 0) {
      const auto any = [this, &node] { return below(node.input_size()); };
      offer([&node, any] { node.mutable_input()->SwapElements(any(), any()); });
      offer([&node, any] { node.add_input(std::string(node.input(any()))); });
      offer([&node, any] { node.set_input(any(), ""); });
    }
    if (node.attribute_size() > 0) offer([&node] { node.mutable_attribute()->RemoveLast(); });
    for (auto& attribute : *node.mutable_attribute()) visit(attribute);
  }

  void visit(GraphProto& graph) {
    for (auto& input : *graph.mutable_input()) {
      if (input.type().has_tensor_type()) visit(*input.mutable_type()->mutable_tensor_type());
    }
    for (auto& tensor : *graph.mutable_initializer()) visit(tensor);
    for (auto& node : *graph.mutable_node()) visit(node);
  }

  std::mt19937 random_;
  std::vector<std::function<void()>> changes_;
};

}  // namespace

std::optional<std::string> mutate_onnx(const std::string& bytes, unsigned seed) {
  ModelProto model;
  if (!model.ParseFromString(bytes)) return std::nullopt;
  OnnxMutator(seed).mutate(model);
  return model.SerializeAsString();
}

}  // namespace braid::fuzz
