#pragma once

// What an operator's lowering sees of its node.

#include <braid/ir/onnx/graph_scope.h>

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

namespace braid::onnx_import {

/// A node with its inputs. Asking for what is missing, or of another kind, throws InputError.
class Call {
 public:
  Call(const Node& node, const GraphScope& scope);

  /// The same node on other inputs.
  [[nodiscard]] Call with(Items items) const;

  [[nodiscard]] Builder& builder() const { return scope_.builder(); }
  [[nodiscard]] const GraphScope& scope() const { return scope_; }
  [[nodiscard]] const Node& node() const { return node_; }
  [[nodiscard]] std::int64_t opset() const { return node_.opset; }

  /// Settles the meaning where releases of ONNX disagree.
  [[nodiscard]] bool is_from_pytorch() const { return node_.is_from_pytorch; }

  [[nodiscard]] const Items& items() const { return items_; }
  [[nodiscard]] bool has_input(std::size_t index) const;
  [[nodiscard]] const Value& input(std::size_t index) const;
  [[nodiscard]] std::optional<Value> optional_input(std::size_t index) const;
  [[nodiscard]] std::vector<Value> inputs() const;
  [[nodiscard]] const Sequence& sequence(std::size_t index) const;

  [[nodiscard]] std::size_t output_count() const { return node_.outputs.size(); }
  [[nodiscard]] bool wants_output(std::size_t index) const;

  [[nodiscard]] bool has(std::string_view attribute) const;

  /// `T` is one of NodeAttribute's types.
  template <class T>
  [[nodiscard]] const T& get(std::string_view attribute) const {
    const T* value = std::get_if<T>(&find(attribute));
    if (value == nullptr) fail_on_kind(attribute, T{});
    return *value;
  }

  template <class T>
  [[nodiscard]] T get(std::string_view attribute, T fallback) const {
    return has(attribute) ? get<T>(attribute) : fallback;
  }

  [[nodiscard]] std::int64_t integer(std::string_view attribute, std::int64_t fallback) const;
  [[nodiscard]] bool flag(std::string_view attribute, bool fallback = false) const;
  [[nodiscard]] double number(std::string_view attribute, double fallback) const;
  [[nodiscard]] std::string text(std::string_view attribute, std::string fallback) const;

  /// The value at compile time. If it varies, the plan is made for that value: an input is pinned,
  /// or a stage ends here. So ask only for sizes.
  [[nodiscard]] Array known(const Value& value) const;
  [[nodiscard]] Integers known_integers(std::size_t index) const;
  [[nodiscard]] std::int64_t known_integer(const Value& value) const;

  /// The value, if it is small and depends on no input: for choosing a cheaper lowering.
  [[nodiscard]] std::optional<Array> if_constant(const Value& value) const;

  /// A list that is an attribute in old opsets and an optional input in new ones.
  [[nodiscard]] std::optional<Integers> list(std::string_view attribute, std::size_t index) const;

  /// Lowers a subgraph in place.
  [[nodiscard]] Items lower(const Graph& graph, Items inputs) const;

 private:
  [[nodiscard]] const NodeAttribute& find(std::string_view attribute) const;
  [[noreturn]] void fail_on_kind(std::string_view attribute, const NodeAttribute& wanted) const;

  const Node& node_;
  const GraphScope& scope_;
  Items items_;
};

}  // namespace braid::onnx_import
