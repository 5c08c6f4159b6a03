#include <braid/engine/stages/call.h>
#include <braid/ir/in_context.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/onnx/operators/control.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <iterator>
#include <type_traits>
#include <utility>

namespace braid::stages {
namespace {

constexpr std::int64_t longest_sequence = 100'000;

using onnx_import::Definition;
using onnx_import::Handed;
using onnx_import::HostNode;
using onnx_import::Node;
using onnx_import::Stage;
using Items = std::vector<Item>;
using Tensors = std::vector<Held>;

Held number(DType dtype, std::int64_t value) {
  return {.type = {dtype, {}}, .value = Array::from_integers({dtype, {}}, {value})};
}

template <class Kind>
Kind& as(Items& items, std::size_t index) {
  Kind* item = index < items.size() ? std::get_if<Kind>(&items[index]) : nullptr;
  BRAID_REQUIRE(item != nullptr, "operand {} must be a {}", index,
                std::is_same_v<Kind, Held> ? "tensor" : "sequence");
  return *item;
}

bool has(const Items& items, std::size_t index) {
  return index < items.size() && !std::holds_alternative<std::monostate>(items[index]);
}

/// A value that depends on the turn of a loop, or on the branch taken, must not choose plans.
void forget_values(Items& items) {
  for (Item& item : items) {
    if (Held* tensor = std::get_if<Held>(&item)) tensor->is_known = false;
  }
}

std::int64_t attribute_of(const Node& node, const char* name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return 0;
  BRAID_REQUIRE(std::holds_alternative<std::int64_t>(found->second),
                "the attribute '{}' must be an integer", name);
  return std::get<std::int64_t>(found->second);
}

class Call {
 public:
  Call(Plans& plans, Memory& memory, const RunPlan& run_plan)
      : plans_(plans), memory_(memory), run_plan_(run_plan) {}

  Items run(const Stage& first, Scope scope) {
    for (const Stage* stage = &first; stage != nullptr;) {
      check_interrupt();
      const Step step = plans_.step_for(*stage, scope);
      run_program(step, scope);
      for (const HostNode& hosted : step.imported->host_nodes) {
        Items results = in_context([&] { return describe(*hosted.node); },
                                   [&] { return run_node(hosted, scope); });
        forget_values(results);
        results.resize(hosted.node->outputs.size());
        for (std::size_t i = 0; i < results.size(); ++i)
          scope[hosted.node->outputs[i]] = std::move(results[i]);
      }
      stage = step.imported->next;
    }
    Items outputs;
    for (const onnx_import::Port& port : first.graph->outputs) outputs.push_back(scope[port.name]);
    return outputs;
  }

 private:
  void run_program(const Step& step, Scope& scope) {
    const std::vector<Definition>& definitions = step.imported->definitions;
    Tensors outputs;
    if (step.plan) {
      const Program& program = step.plan->plan.program();
      outputs.resize(program.outputs.size());
      std::vector<Held*> inputs;
      inputs.reserve(program.inputs.size());
      for (const TensorId id : program.inputs)
        inputs.push_back(&std::get<Held>(scope.at(program.tensors[id].name)));
      for (std::size_t i = 0; i < outputs.size(); ++i)
        outputs[i] = memory_.allocate(program.tensors[program.outputs[i]].type);
      launch(step.plan, inputs, outputs);
    }
    const auto source_of = [&](const Handed& handed) -> Held& {
      if (const auto* index = std::get_if<std::size_t>(&handed.source)) return outputs[*index];
      return std::get<Held>(scope.at(std::get<std::string>(handed.source)));
    };
    // All sizes are fetched with one wait.
    for (const Definition& definition : definitions) {
      for (const Handed& handed : definition.tensors) {
        if (handed.is_size) memory_.start_download(source_of(handed));
      }
    }
    memory_.finish();

    const auto take = [&](const Handed& handed) {
      if (const auto* value = std::get_if<Array>(&handed.source))
        return Held{.type = handed.type, .value = *value, .is_known = true};
      Held& source = source_of(handed);
      source.is_known = handed.is_size;
      return reshaped(source, handed.type.shape);
    };
    for (const Definition& definition : definitions) {
      Tensors tensors;
      std::ranges::transform(definition.tensors, std::back_inserter(tensors), take);
      if (definition.is_sequence) {
        scope[definition.name] = Sequence(std::move(tensors));
      } else {
        scope[definition.name] = tensors.empty() ? Item() : std::move(tensors[0]);
      }
    }
  }

  void launch(const std::shared_ptr<CachedPlan>& plan, const std::vector<Held*>& inputs,
              const Tensors& outputs) {
    std::vector<scheduler::ExternalBuffer> buffers;
    buffers.reserve(inputs.size() + outputs.size());
    for (Held* input : inputs) buffers.push_back({memory_.upload(*input), input->type.bytes()});
    for (const Held& output : outputs)
      buffers.push_back({output.memory.get(), output.type.bytes()});
    memory_.finish();
    run_plan_(plan, buffers);
  }

  std::int64_t integer(Held& tensor) {
    BRAID_REQUIRE(element_count(tensor.type.shape) == 1, "a single number is needed, not {}",
                  to_string(tensor.type));
    memory_.start_download(tensor);
    memory_.finish();
    return tensor.value->to_integers()[0];
  }

  Items run_node(const HostNode& hosted, Scope& scope) {
    const Node& node = *hosted.node;
    Items inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? Item() : scope[name]);
    if (hosted.bodies.empty()) return run_on_sequence(node, std::move(inputs));

    Scope captured;
    for (const std::string& name : hosted.captures) captured[name] = scope[name];
    if (node.function || node.op_type == "Scan")
      return run_body(*hosted.bodies[0], std::move(captured), std::move(inputs));
    if (node.op_type == "Loop") return run_loop(node, *hosted.bodies[0], captured, inputs);
    return run_body(*hosted.bodies[integer(as<Held>(inputs, 0)) != 0 ? 0 : 1], std::move(captured),
                    {});
  }

  Items run_body(const Stage& body, Scope scope, Items inputs) {
    const std::vector<onnx_import::Port>& ports = body.graph->inputs;
    BRAID_REQUIRE(inputs.size() <= ports.size(), "its graph takes {} inputs, not {}", ports.size(),
                  inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) scope[ports[i].name] = std::move(inputs[i]);
    return run(body, std::move(scope));
  }

  Items run_loop(const Node& node, const Stage& body, Scope& captured, Items& inputs) {
    const std::size_t first_stacked = 1 + carried_count(node, *body.graph);
    const auto count = static_cast<std::ptrdiff_t>(first_stacked - 1);
    Items carried(inputs.end() - count, inputs.end());
    std::vector<Tensors> stacked(body.graph->outputs.size() - first_stacked);
    const std::int64_t limit = has(inputs, 0) ? integer(as<Held>(inputs, 0)) : INT64_MAX;
    bool goes_on = !has(inputs, 1) || integer(as<Held>(inputs, 1)) != 0;
    // Once, and not in every turn.
    for (auto& [name, item] : captured) {
      Held* tensor = std::get_if<Held>(&item);
      if (tensor != nullptr && !tensor->is_known) static_cast<void>(memory_.upload(*tensor));
    }
    for (std::int64_t turn = 0; turn < limit && goes_on; ++turn) {
      forget_values(carried);
      Items given = {number(DType::Int64, turn), number(DType::Bool, 1)};
      std::get<Held>(given[1]).is_known = true;
      std::ranges::move(carried, std::back_inserter(given));
      Items results = run_body(body, captured, std::move(given));
      if (has(inputs, 1)) goes_on = integer(as<Held>(results, 0)) != 0;
      for (std::size_t k = 0; k < stacked.size(); ++k)
        stacked[k].push_back(std::move(as<Held>(results, first_stacked + k)));
      std::move(results.begin() + 1, results.begin() + 1 + count, carried.begin());
    }
    for (std::size_t k = 0; k < stacked.size(); ++k) {
      if (stacked[k].empty()) {
        const Array none = no_turns(body.graph->outputs[first_stacked + k]);
        carried.emplace_back(Held{.type = none.type(), .value = none});
      } else {
        carried.emplace_back(concat(stacked[k], 0, true));
      }
    }
    return carried;
  }

  Items run_on_sequence(const Node& node, Items inputs) {
    if (node.op_type == "Identity") return inputs;
    BRAID_REQUIRE(!inputs.empty() && std::holds_alternative<Sequence>(inputs[0]),
                  "it cannot take a sequence there");
    auto& sequence = std::get<Sequence>(inputs[0]);
    const std::span<Held> tensors = sequence.tensors();
    const std::int64_t length = std::ssize(tensors);
    const auto place = [&](std::size_t index, std::int64_t last) {
      const std::int64_t given = has(inputs, index) ? integer(as<Held>(inputs, index)) : last;
      return onnx_import::sequence_position(given, length, last);
    };
    if (node.op_type == "SequenceLength") return {number(DType::Int64, length)};
    if (node.op_type == "SequenceAt") return {tensors[place(1, length - 1)]};
    if (node.op_type == "ConcatFromSequence")
      return {concat(tensors, attribute_of(node, "axis"), attribute_of(node, "new_axis") != 0)};
    const bool inserts = node.op_type == "SequenceInsert";
    BRAID_REQUIRE(inserts || node.op_type == "SequenceErase", "it cannot take a sequence");
    if (inserts && length >= longest_sequence)
      fail<UnsupportedError>("a sequence cannot hold more than {} tensors", longest_sequence);
    const std::int64_t at = inserts ? place(2, length) : place(1, length - 1);
    if (!inserts || at < std::ssize(*sequence.shared))
      sequence = Tensors(tensors.begin(), tensors.end());
    Tensors& own = *sequence.shared;
    inserts ? own.insert(own.begin() + at, as<Held>(inputs, 1)) : own.erase(own.begin() + at);
    sequence.size = own.size();
    return {std::move(sequence)};
  }

  Held concat(std::span<Held> parts, std::int64_t axis, bool is_new_axis) {
    BRAID_REQUIRE(!parts.empty(), "there is nothing to concatenate");
    const std::int64_t rank = std::ssize(parts[0].type.shape);
    axis = normalize_axis(axis, is_new_axis ? rank + 1 : rank);
    std::vector<TensorType> types;
    std::int64_t length = 0;
    for (const Held& part : parts) {
      TensorType& type = types.emplace_back(part.type);
      const bool has_rank = std::ssize(type.shape) == rank;
      if (has_rank && is_new_axis) type.shape.insert(type.shape.begin() + axis, 1);
      TensorType wanted = types[0];
      if (has_rank) wanted.shape[axis] = type.shape[axis];
      BRAID_REQUIRE(has_rank && type == wanted, "{} and {} cannot be joined",
                    to_string(parts[0].type), to_string(part.type));
      length += type.shape[axis];
    }
    TensorType whole = types[0];
    whole.shape[axis] = length;
    // Parts that lie end to end need no plan, however many they are.
    if (element_count({whole.shape.begin(), whole.shape.begin() + axis}) <= 1)
      return memory_.join(parts, whole);
    std::vector<Held*> inputs;
    inputs.reserve(parts.size());
    for (Held& part : parts) inputs.push_back(&part);
    const Tensors outputs = {memory_.allocate(whole)};
    launch(plans_.concat_for(types, axis), inputs, outputs);
    return outputs[0];
  }

  Plans& plans_;
  Memory& memory_;
  const RunPlan& run_plan_;
};

}  // namespace

std::vector<Item> run_stages(const Stage& first, Scope scope, Plans& plans, Memory& memory,
                             const RunPlan& run_plan) {
  return Call(plans, memory, run_plan).run(first, std::move(scope));
}

}  // namespace braid::stages
