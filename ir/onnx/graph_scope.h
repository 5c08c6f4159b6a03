#pragma once

#include <braid/ir/onnx/graph.h>
#include <braid/ir/onnx/known_values.h>

#include <string_view>
#include <unordered_map>

namespace braid::onnx_import {

/// Throws InputError unless the item is a tensor.
[[nodiscard]] const Value& tensor_of(const Item& item);

/// The names of one graph while it is lowered. A subgraph also sees those of the graphs around it.
class GraphScope {
 public:
  GraphScope(Builder& builder, KnownValues& known, const GraphScope* outer = nullptr)
      : builder_(builder), known_(known), outer_(outer) {}

  /// Adds the graph's instructions and returns its outputs. An input that is empty or missing takes
  /// the initializer of the same name, if there is one.
  Items lower(const Graph& graph, Items inputs);

  /// The name must be defined, as sort_nodes has checked.
  [[nodiscard]] const Item& find(std::string_view name) const;

  /// What `make` gives, which is called once for each `key`. So a model's layers share their masks.
  [[nodiscard]] std::vector<Value> shared(const std::string& key,
                                          const std::function<std::vector<Value>()>& make) const;

  [[nodiscard]] Builder& builder() const { return builder_; }
  [[nodiscard]] KnownValues& known() const { return known_; }

 private:
  void lower(const Node& node);

  Builder& builder_;
  KnownValues& known_;
  const GraphScope* outer_;
  std::unordered_map<std::string_view, Item> items_;
  mutable std::unordered_map<std::string, std::vector<Value>> shared_;
};

}  // namespace braid::onnx_import
