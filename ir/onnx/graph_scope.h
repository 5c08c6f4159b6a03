#pragma once

#include <braid/ir/onnx/graph.h>
#include <braid/ir/onnx/known_values.h>

#include <string_view>
#include <unordered_map>

namespace braid::onnx_import {

/// Throws InputError unless the item is a tensor.
[[nodiscard]] const Value& tensor_of(const Item& item);

class NodeProgress;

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

  /// For lowering a graph node by node. `name` must outlive the scope.
  void define(std::string_view name, Item item) { items_[name] = std::move(item); }
  void lower(const Node& node, NodeProgress* progress = nullptr);

  /// Set while a node of a stage is lowered: see stages/progress.h.
  [[nodiscard]] NodeProgress* progress() const { return progress_; }

 private:
  Builder& builder_;
  KnownValues& known_;
  const GraphScope* outer_;
  NodeProgress* progress_ = nullptr;
  std::unordered_map<std::string_view, Item> items_;
  mutable std::unordered_map<std::string, std::vector<Value>> shared_;
};

}  // namespace braid::onnx_import
