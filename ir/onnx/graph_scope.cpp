#include <braid/ir/in_context.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/onnx/call.h>
#include <braid/ir/onnx/graph_scope.h>
#include <braid/ir/onnx/growth/varying.h>
#include <braid/ir/onnx/limits.h>
#include <braid/ir/onnx/table.h>

#include <algorithm>
#include <set>

namespace braid::onnx_import {
namespace {

/// Instructions may mix floating types, but these operators of ONNX may not.
void require_one_floating_type(const Node& node, const Call& call) {
  static const std::set<std::string_view> uniform = {
      "Add",    "Clip",  "Concat",      "Conv",   "ConvTranspose", "Div",
      "Einsum", "Equal", "GRU",         "Gemm",   "Greater",       "GreaterOrEqual",
      "LSTM",   "Less",  "LessOrEqual", "MatMul", "Max",           "Mean",
      "Min",    "Mod",   "Mul",         "PRelu",  "RNN",           "Sub",
      "Sum",    "Where"};
  if (!uniform.contains(node.op_type)) return;
  std::optional<DType> first;
  for (std::size_t i = 0; i < call.items().size(); ++i) {
    if (!call.has_input(i) || !is_floating(call.input(i).dtype())) continue;
    const DType dtype = call.input(i).dtype();
    if (!first) first = dtype;
    BRAID_REQUIRE(dtype == *first, "its inputs mix {} and {}; cast one of them", to_string(*first),
                  to_string(dtype));
  }
}

}  // namespace

const Value& tensor_of(const Item& item) {
  if (varying(item) != nullptr) refuse_growth("it depends on the length of a cache");
  BRAID_REQUIRE(std::holds_alternative<Value>(item), "a tensor is needed, but {} came",
                std::holds_alternative<Sequence>(item) ? "a sequence" : "nothing");
  return std::get<Value>(item);
}

Items GraphScope::lower(const Graph& graph, Items inputs) {
  BRAID_REQUIRE(inputs.size() <= graph.inputs.size(), "its graph takes {} inputs, not {}",
                graph.inputs.size(), inputs.size());
  inputs.resize(graph.inputs.size());
  items_.reserve(inputs.size() + graph.initializers.size() + graph.nodes.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) items_[graph.inputs[i].name] = inputs[i];
  for (const auto& [name, weight] : graph.initializers) {
    Item& item = items_[name];
    if (std::holds_alternative<std::monostate>(item))
      item = builder_.constant(weight.value(), name);
  }
  for (const Node& node : graph.nodes) {
    in_context([&] { return describe(node); }, [&] { lower(node); });
  }
  Items outputs;
  for (const Port& output : graph.outputs) outputs.push_back(find(output.name));
  return outputs;
}

const Item& GraphScope::find(std::string_view name) const {
  return outer_ == nullptr || items_.contains(name) ? items_.at(name) : outer_->find(name);
}

std::vector<Value> GraphScope::shared(const std::string& key,
                                      const std::function<std::vector<Value>()>& make) const {
  const auto found = shared_.find(key);
  return found != shared_.end() ? found->second : shared_.emplace(key, make()).first->second;
}

void GraphScope::lower(const Node& node, NodeProgress* progress) {
  progress_ = progress;
  check_growth(builder_);
  check_interrupt();
  const Builder::Scope scope(builder_, node.name);
  const Call call(node, *this);
  Items results;
  if (node.lowering) {
    results = node.lowering(call);
  } else if (node.function) {
    results = GraphScope(builder_, known_).lower(*node.function, call.items());
  } else {
    const OperatorRule& rule = *find_rule(node);
    // In other domains, later releases add inputs. The reader has refused those that are given.
    BRAID_REQUIRE(node.inputs.size() <= rule.most_inputs || !node.domain.empty(),
                  "it takes at most {} inputs, not {}", rule.most_inputs, node.inputs.size());
    if (std::ranges::any_of(call.items(), varying)) {
      results = lower_varying(rule, call);
    } else {
      require_one_floating_type(node, call);
      results = rule.lower(call);
    }
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) {
      fail<UnsupportedError>("it gives {} outputs here, not {}", results.size(),
                             node.outputs.size());
    }
    items_[node.outputs[i]] = std::move(results[i]);
  }
}

}  // namespace braid::onnx_import
