#include <braid/ir/in_context.h>
#include <braid/ir/onnx/graph_scope.h>
#include <braid/ir/onnx/operators/scan.h>
#include <braid/ir/onnx/stages/progress.h>
#include <braid/ir/onnx/stages/stage.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <iterator>
#include <tuple>
#include <unordered_set>
#include <utility>

namespace braid::onnx_import {
namespace {

using Names = std::unordered_set<std::string_view>;
using Ask = std::function<Given(const std::string&)>;

std::vector<const Graph*> subgraphs_of(const Node& node) {
  std::vector<const Graph*> graphs;
  for (const auto& [name, value] : node.attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&value)) graphs.push_back(subgraph->get());
  }
  return graphs;
}

std::vector<std::string_view> reads_of(const Node& node);

/// The names that its subgraphs take from the scopes around it.
std::set<std::string_view> captures_of(const Node& node) {
  std::set<std::string_view> captures;
  for (const Graph* graph : subgraphs_of(node)) {
    Names own;
    for (const Port& input : graph->inputs) own.insert(input.name);
    for (const auto& [name, weight] : graph->initializers) own.insert(name);
    const auto read = [&](std::string_view name) {
      if (!own.contains(name)) captures.insert(name);
    };
    for (const Node& inner : graph->nodes) {
      std::ranges::for_each(reads_of(inner), read);
      own.insert(inner.outputs.begin(), inner.outputs.end());
    }
    for (const Port& output : graph->outputs) read(output.name);
  }
  return captures;
}

std::vector<std::string_view> reads_of(const Node& node) {
  std::vector<std::string_view> reads(node.inputs.begin(), node.inputs.end());
  std::erase(reads, "");
  std::ranges::copy(captures_of(node), std::back_inserter(reads));
  return reads;
}

bool defines_any(const Node& node, const Names& names) {
  return std::ranges::any_of(node.outputs, [&](const auto& name) { return names.contains(name); });
}

/// Adds all of `graph` to `stage`.
Stage with_graph(Stage stage, const Graph& graph) {
  stage.graph = &graph;
  for (const Node& node : graph.nodes) stage.nodes.push_back(&node);
  for (const auto& [name, weight] : graph.initializers) stage.initializers[name] = &weight;
  return stage;
}

class StageImporter {
 public:
  StageImporter(Stages& stages, const Stage& stage, const Ask& ask, const Evaluator& evaluator)
      : stages_(stages),
        stage_(stage),
        ask_(ask),
        known_(builder_.program(), no_values_, evaluator, nullptr, Pinning::None) {}

  ImportedStage import() && {
    const std::vector<const Node*> nodes = live_nodes();
    for (const Node* node : nodes) take(*node);

    Names needed;
    for (const Node* node : later_) {
      for (const std::string_view name : reads_of(*node)) needed.insert(name);
    }
    if (!later_.empty()) {
      Stage next = weights_for(needed);
      next.nodes.insert(next.nodes.end(), later_.begin(), later_.end());
      next.graph = stage_.graph;
      result_.next = &stages_.keep(std::move(next));
    }
    for (const std::string_view name : needed) {
      if (!fixed_.contains(name)) to_hand_over_.insert(name);
    }
    for (const Port& output : stage_.graph->outputs) {
      if (stage_.initializers.contains(output.name)) static_cast<void>(is_at_hand(output.name));
      to_hand_over_.insert(output.name);
    }
    hand_over_all();
    result_.program = builder_.finish();
    return std::move(result_);
  }

 private:
  /// So that no stage is spent on what nothing reads.
  [[nodiscard]] std::vector<const Node*> live_nodes() const {
    Names live;
    for (const Port& output : stage_.graph->outputs) live.insert(output.name);
    std::vector<const Node*> nodes;
    for (std::size_t i = stage_.nodes.size(); i-- > 0;) {
      const Node* node = stage_.nodes[i];
      if (!node->lowering && !defines_any(*node, live)) continue;
      nodes.push_back(node);
      for (const std::string_view name : reads_of(*node)) live.insert(name);
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  void take(const Node& node) {
    const std::vector<std::string_view> reads = reads_of(node);
    if (std::ranges::any_of(reads, [&](auto name) { return pending_.contains(name); }))
      return put_off(node);
    if (!std::ranges::all_of(reads, [&](auto name) { return is_at_hand(name); }))
      return leave_to_host(node);

    NodeProgress progress(label_of(node), known_, find_);
    const Builder::Mark start = builder_.mark();
    try {
      in_context([&] { return describe(node); }, [&] { scope_.lower(node, &progress); });
    } catch (const DependsOnDataError&) {
      if (progress.wanted()) {
        sizes_.push_back(*progress.wanted());
        std::ranges::copy(progress.computed(), std::back_inserter(parts_));
        return put_off(node);
      }
      known_.forget_from(start.instructions);
      builder_.rewind(start);
      return leave_to_host(node);
    }
    defined_.insert(node.outputs.begin(), node.outputs.end());
    made_here_.insert(node.outputs.begin(), node.outputs.end());
    if (is_fixed(node, reads)) {
      fixed_nodes_.push_back(&node);
      fixed_.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  /// A lowering may ask other questions once more of its inputs are known, and must not be given
  /// the answers to the old ones.
  [[nodiscard]] std::string label_of(const Node& node) {
    std::string label = node.outputs.empty() ? node.name : std::ranges::max(node.outputs);
    label += ' ';
    for (const std::string& name : node.inputs) {
      const Value* value = name.empty() ? nullptr : std::get_if<Value>(&scope_.find(name));
      label += value != nullptr && is_known(*value) ? '1' : '0';
    }
    return label;
  }

  /// Such a value is compiled into the later stages that read it.
  [[nodiscard]] bool is_known(const Value& value) {
    const std::int64_t size = value.view().size();
    return size == 0 || (size <= KnownValues::largest_pinned_input && known_.is_constant(value));
  }

  /// Whether it is made from initializers alone. A later stage then has the node too, and so has
  /// its weights as constants.
  [[nodiscard]] bool is_fixed(const Node& node, const std::vector<std::string_view>& reads) {
    const auto is_constant = [&](const std::string& name) {
      const Value* value = name.empty() ? nullptr : std::get_if<Value>(&scope_.find(name));
      return name.empty() || (value != nullptr && known_.is_constant(*value));
    };
    return std::ranges::all_of(reads, [&](auto name) { return fixed_.contains(name); }) &&
           std::ranges::all_of(node.outputs, is_constant);
  }

  /// Defines the name in the scope, unless it is a sequence that only the host has.
  [[nodiscard]] bool is_at_hand(std::string_view name) {
    if (defined_.contains(name)) return true;
    if (const auto weight = stage_.initializers.find(name); weight != stage_.initializers.end()) {
      scope_.define(name, builder_.constant(weight->second->value(), std::string(name)));
      fixed_.insert(name);
      made_here_.insert(name);
    } else {
      const Given given = ask(std::string(name));
      if (given.kind == Given::Kind::Sequence) return false;
      scope_.define(name, given.kind == Given::Kind::Tensor
                              ? Item(value_of(std::string(name), given))
                              : Item());
    }
    defined_.insert(name);
    return true;
  }

  [[nodiscard]] Given ask(const std::string& name) {
    result_.asked.push_back(name);
    return ask_(name);
  }

  [[nodiscard]] Value value_of(const std::string& name, const Given& given) {
    return given.value ? builder_.size_constant(*given.value) : builder_.input(name, given.type);
  }

  void put_off(const Node& node) {
    later_.push_back(&node);
    pending_.insert(node.outputs.begin(), node.outputs.end());
  }

  void leave_to_host(const Node& node) {
    HostNode& hosted = result_.host_nodes.emplace_back(HostNode{.node = &node});
    pending_.insert(node.outputs.begin(), node.outputs.end());
    const std::set<std::string_view> captures = captures_of(node);
    for (const std::string_view name : reads_of(node)) static_cast<void>(is_at_hand(name));
    to_hand_over_.insert(node.inputs.begin(), node.inputs.end());
    for (const std::string_view name : captures) {
      if (fixed_.contains(name)) continue;
      hosted.captures.emplace_back(name);
      to_hand_over_.insert(name);
    }
    const auto add_body = [&](const Graph& graph) {
      hosted.bodies.push_back(
          &stages_.keep(with_graph(weights_for({captures.begin(), captures.end()}), graph)));
    };
    const auto subgraph = [&](const char* name) -> const Graph& {
      const auto found = node.attributes.find(name);
      BRAID_REQUIRE(
          found != node.attributes.end() && std::holds_alternative<Subgraph>(found->second),
          "{}: the attribute '{}' must be a graph", describe(node), name);
      return *std::get<Subgraph>(found->second);
    };
    if (node.function || node.op_type == "Scan") {
      add_body(stages_.graph_of(node));
    } else if (node.op_type == "If") {
      add_body(subgraph("then_branch"));
      add_body(subgraph("else_branch"));
    } else if (node.op_type == "Loop") {
      add_body(subgraph("body"));
    }
  }

  /// The nodes and initializers that make those of `names` which are fixed.
  [[nodiscard]] Stage weights_for(Names names) const {
    Stage stage;
    for (std::size_t i = fixed_nodes_.size(); i-- > 0;) {
      const Node* node = fixed_nodes_[i];
      if (!defines_any(*node, names)) continue;
      stage.nodes.push_back(node);
      for (const std::string_view name : reads_of(*node)) names.insert(name);
    }
    std::ranges::reverse(stage.nodes);
    for (const auto& initializer : stage_.initializers) {
      if (names.contains(initializer.first)) stage.initializers.insert(initializer);
    }
    return stage;
  }

  void hand_over_all() {
    // The sizes come first, so that any name for the same elements is known along with them.
    for (const auto& [name, value] : sizes_)
      result_.definitions.push_back({name, false, {hand_over(value, name, true)}});
    for (const auto& [name, value] : parts_)
      result_.definitions.push_back({name, false, {hand_over(value, name, false)}});
    for (const std::string_view name : to_hand_over_) {
      if (name.empty() || !made_here_.contains(name)) continue;
      const Item& item = scope_.find(name);
      const auto* sequence = std::get_if<Sequence>(&item);
      Definition& definition = result_.definitions.emplace_back(
          Definition{.name = std::string(name), .is_sequence = sequence != nullptr});
      if (std::holds_alternative<std::monostate>(item)) continue;
      for (const Value& value :
           sequence != nullptr ? sequence->values() : std::vector{tensor_of(item)})
        definition.tensors.push_back(hand_over(value, definition.name, false));
    }
  }

  [[nodiscard]] Handed hand_over(const Value& value, const std::string& name, bool is_size) {
    View view = value.view();
    const TensorType type = view.type();
    if (is_known(value)) return {type, known_.evaluate(value)};

    coalesce({&view, 1});
    const auto [entry, is_new] =
        handed_.try_emplace({view.tensor, view.offset, view.shape, view.strides});
    if (is_new) {
      const Tensor& tensor = builder_.program().tensors[view.tensor];
      entry->second.is_size = is_size;
      if (tensor.role == Role::Input && is_contiguous(view) &&
          view.size() == element_count(tensor.type.shape)) {
        entry->second.source = tensor.name;
      } else {
        const std::size_t index = builder_.program().outputs.size();
        entry->second.source = index;
        const Builder::Scope scope(builder_, name);
        builder_.output(fmt::format("{}: {}", index, name), value);
      }
    }
    return {type, entry->second.source, entry->second.is_size};
  }

  Stages& stages_;
  const Stage& stage_;
  const Ask& ask_;
  const InputValues no_values_;
  Builder builder_;
  KnownValues known_;
  GraphScope scope_{builder_, known_};
  const NodeProgress::Find find_ = [this](const std::string& name) -> std::optional<Value> {
    const Given given = ask(name);
    if (given.kind != Given::Kind::Tensor) return std::nullopt;
    return value_of(name, given);
  };

  Names defined_, made_here_, fixed_;
  Names pending_;  ///< The results of the nodes that are put off, or left to the host.
  std::vector<const Node*> fixed_nodes_, later_;
  std::vector<NodeProgress::Named> sizes_, parts_;
  std::set<std::string_view> to_hand_over_;
  std::map<std::tuple<TensorId, std::int64_t, Shape, Strides>, Handed> handed_;
  ImportedStage result_;
};

}  // namespace

const Stage& Stages::first(const Graph& graph, const Strings& overridden) {
  Stage stage = with_graph({}, graph);
  for (const std::string& name : overridden) stage.initializers.erase(name);
  return keep(std::move(stage));
}

ImportedStage Stages::import(const Stage& stage, const Ask& ask) {
  return StageImporter(*this, stage, ask, evaluator_).import();
}

const Stage& Stages::keep(Stage stage) {
  const std::scoped_lock lock(mutex_);
  return *stages_.insert(std::move(stage)).first;
}

const Graph& Stages::graph_of(const Node& node) {
  if (node.function) return *node.function;
  const std::scoped_lock lock(mutex_);
  const auto found = scans_.find(&node);
  return found != scans_.end() ? found->second
                               : scans_.emplace(&node, scan_as_loop(node)).first->second;
}

}  // namespace braid::onnx_import
