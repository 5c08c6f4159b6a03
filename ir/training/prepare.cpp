#include <braid/ir/array_view.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/training/differentiate.h>
#include <braid/ir/training/dropout.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/training/prepare.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>
#include <utility>

namespace braid::training {
namespace {

constexpr std::string_view held_back = "training/held back/";

/// Asks for no more than the gradient rules can take.
struct RuleTarget final : passes::Target {
  [[nodiscard]] bool is_gpu() const override { return false; }
  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override {
    return instruction.opcode == op::attention;
  }
  [[nodiscard]] bool takes_layout(const Instruction& /*product*/) const override { return false; }
};

/// Passes renumber tensors, so those that hold parameters are known by their names meanwhile.
class Preparer {
 public:
  Preparer(Program forward, const Settings& settings)
      : program_(std::move(forward)), settings_(settings) {}

  Prepared run(std::int64_t rank) {
    mark_parameters();
    apply(passes::remove_unused);
    hold_back_overwritten();
    settle_detaches();
    const TensorId runs = program_.tensors.size();
    program_.tensors.push_back({.name = std::string(runs_state),
                                .type = {DType::Int64, {}},
                                .role = Role::State,
                                .is_mutable = true,
                                .value = Array({DType::Int64, {}})});
    program_ = expand_dropout(std::move(program_), runs, settings_.seed, rank);
    apply(passes::unwrap_elementwise);
    apply(passes::forward_copies);
    hide_numbers();
    apply(passes::share_duplicates);
    apply(passes::fold_pads);
    apply(passes::fuse_attention);
    apply(passes::fuse_epilogues, RuleTarget());
    apply(passes::expand_compound, RuleTarget());
    for (Tensor& tensor : program_.tensors) {
      if (is_holder(tensor)) tensor.role = Role::Constant;  // No later pass looks for numbers.
    }
    apply(passes::merge_siblings);
    pack_siblings();
    apply(passes::write_in_place, RuleTarget());
    apply(passes::remove_unused);
    if (settings_.compute != DType::Float32) apply(passes::narrow_precision, settings_.compute);
    release_held_back();
    return finish();
  }

 private:
  template <class Pass, class... Arguments>
  void apply(Pass pass, const Arguments&... arguments) {
    program_ = pass(std::move(program_), arguments...);
  }

  /// A name that none of the user's state has.
  std::string add_holder(std::vector<std::size_t> members) {
    std::string name = fmt::format("training/holder/{}", holders_.size());
    holders_[name] = std::move(members);
    return name;
  }

  [[nodiscard]] bool is_holder(const Tensor& tensor) const {
    return (tensor.role == Role::Constant || tensor.role == Role::State) &&
           holders_.contains(tensor.name);
  }

  void doubt(const std::string& cause) {
    if (!cause.empty() && std::ranges::count(doubts_, cause) == 0) doubts_.push_back(cause);
  }

  void mark_parameters() {
    const std::vector<NamedConstant> constants = trainable_constants(program_, settings_.frozen);
    for (Tensor& tensor : program_.tensors) {
      if (!tensor.name.starts_with("training/")) continue;
      if (tensor.role == Role::Constant) tensor.name.clear();
      BRAID_REQUIRE(tensor.role != Role::State,
                    "state whose name starts with 'training/' is the step's own, so rename '{}'",
                    tensor.name);
    }
    doubt(origins_of(program_).doubt);
    std::map<TensorId, TensorId> twins;
    for (const NamedConstant& constant : constants) {
      if (const Origin* origin = find_origin(program_, constant.tensors[0])) doubt(origin->doubt);
      Tensor& tensor = program_.tensors[constant.tensors[0]];
      tensor.name = add_holder({parameters_.size()});
      parameters_.push_back({constant.name, tensor.value, whole_view(0, tensor.type)});
      for (const TensorId id : constant.tensors) twins[id] = constant.tensors[0];
    }
    for (Instruction& instruction : program_.instructions) {
      for (View& input : instruction.inputs) {
        if (twins.contains(input.tensor)) input.tensor = twins[input.tensor];
      }
    }
  }

  /// Passes leave alone whatever touches the host, so the tensor pretends to be there.
  static void hold_back(Tensor& tensor) {
    if (!std::exchange(tensor.on_host, true)) tensor.name.insert(0, held_back);
  }

  /// Rules read their operands after the whole forward pass, so a copy of a tensor that the
  /// program overwrites must stay one.
  void hold_back_overwritten() {
    for (const Instruction& instruction : program_.instructions) {
      for (const View& output : instruction.outputs) {
        if (program_.tensors[output.tensor].is_mutable) hold_back(program_.tensors[output.tensor]);
      }
    }
  }

  /// To the passes a `detach` is a copy. One that stops a gradient is held back, and the others
  /// become copies.
  void settle_detaches() {
    std::vector<TensorId> holders;
    for (TensorId id = 0; id < program_.tensors.size(); ++id) {
      if (is_holder(program_.tensors[id])) holders.push_back(id);
    }
    const std::vector<bool> varies = find_varying(program_, holders);
    const std::vector<bool> is_reached = find_reached(program_);
    for (Instruction& instruction : program_.instructions) {
      if (instruction.opcode != op::detach) continue;
      const TensorId result = instruction.outputs[0].tensor;
      const bool matters = varies[instruction.inputs[0].tensor];
      if (matters && stops_gradient(instruction)) {
        hold_back(program_.tensors[result]);
        continue;
      }
      if (matters && is_reached[result]) doubt(attribute(instruction, attr::doubt));
      instruction.opcode = op::copy;
      instruction.attributes.clear();
    }
  }

  void release_held_back() {
    for (Tensor& tensor : program_.tensors) {
      if (tensor.name.starts_with(held_back) && std::exchange(tensor.on_host, false))
        tensor.name.erase(0, held_back.size());
    }
  }

  /// Passes take a constant's single element for a fixed number, but leave that of state alone.
  void hide_numbers() {
    for (const Instruction& instruction : program_.instructions) {
      for (const View& input : instruction.inputs) {
        Tensor& tensor = program_.tensors[input.tensor];
        if (is_holder(tensor) && distinct_elements(input) == 1) tensor.role = Role::State;
      }
    }
  }

  void pack_siblings() {
    passes::Rewrite rewrite(std::move(program_));
    for (const InstructionId id : rewrite.ids()) {
      if (rewrite[id].opcode == op::concat && rewrite.defines_temporary(id)) pack(rewrite, id);
    }
    program_ = rewrite.finish();
  }

  /// Stores parameters that only a concat reads in the tensor that it would make of them.
  void pack(passes::Rewrite& rewrite, InstructionId id) {
    Instruction concat = rewrite[id];
    const View joined = concat.outputs[0];
    const auto is_packable = [&](const View& input) {
      return is_holder(rewrite.tensor(input.tensor)) && input.dtype == joined.dtype &&
             rewrite.is_constant(input) && rewrite.is_whole(input) &&
             rewrite.readers(input.tensor).size() == 1 &&
             std::ranges::count(concat.inputs, input.tensor, &View::tensor) == 1;
    };
    if (!std::ranges::all_of(concat.inputs, is_packable)) return;

    // With the joined axis outermost, a product reads its weights along the sum.
    Axes order = storage_order(concat.inputs[0]);
    std::erase(order, axis_of(concat));
    order.insert(order.begin(), axis_of(concat));
    const View packed = concat.outputs[0] = rewrite.add_temporary(joined.type(), order);
    const std::vector<View> parts = concat_parts(concat);
    std::map<std::size_t, View> places;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      for (const std::size_t member : holders_[rewrite.tensor(concat.inputs[i].tensor).name]) {
        const auto place =
            passes::carry_over(parameters_[member].place, concat.inputs[i], parts[i]);
        if (!place) return;
        places[member] = *place;
      }
    }
    if (!rewrite.redirect_readers(joined, packed)) return;

    Tensor& tensor = rewrite.tensor(packed.tensor);
    tensor.role = Role::Constant;
    tensor.value = Array(tensor.type);
    for (std::size_t i = 0; i < parts.size(); ++i)
      copy_elements(rewrite.tensor(concat.inputs[i].tensor).value, concat.inputs[i], tensor.value,
                    parts[i]);
    std::vector<std::size_t> members;
    for (const auto& [member, place] : places) {
      parameters_[member].place = place;
      members.push_back(member);
    }
    tensor.name = add_holder(std::move(members));
    rewrite.erase(id);
  }

  Prepared finish() {
    Prepared prepared{.doubts = std::move(doubts_)};
    std::map<std::size_t, TensorId> homes;
    for (TensorId id = 0; id < program_.tensors.size(); ++id) {
      Tensor& tensor = program_.tensors[id];
      if (tensor.role == Role::State && tensor.name == runs_state) prepared.runs = id;
      if (!is_holder(tensor)) continue;
      for (const std::size_t member : holders_[tensor.name]) homes[member] = id;
    }
    for (const auto& [member, id] : homes) {
      Parameter& parameter = prepared.parameters.emplace_back(std::move(parameters_[member]));
      parameter.place.tensor = id;
      parameter.place.dtype = program_.tensors[id].type.dtype;
    }
    BRAID_REQUIRE(!prepared.parameters.empty(),
                  "there is nothing to train: the gradient of the loss reaches no parameter that "
                  "is not frozen");
    Tensor& loss = program_.tensors[program_.outputs[0]];
    loss.role = Role::Temporary;
    prepared.loss = whole_view(program_.outputs[0], {loss.type.dtype, {}});
    program_.outputs.clear();
    prepared.program = std::move(program_);
    return prepared;
  }

  Program program_;
  const Settings& settings_;
  std::vector<Parameter> parameters_;
  std::vector<std::string> doubts_;
  std::map<std::string, std::vector<std::size_t>> holders_;  ///< The parameters in each tensor.
};

}  // namespace

Program with_only_loss(Program forward, const std::string& loss) {
  const auto name_of = [&](TensorId id) { return forward.tensors[id].name; };
  const auto found = std::ranges::find(forward.outputs, loss, name_of);
  BRAID_REQUIRE(found != forward.outputs.end(),
                "the program has no output named '{}' to use as the loss", loss);
  const TensorId kept = *found;
  const TensorType& type = forward.tensors[kept].type;
  BRAID_REQUIRE(is_floating(type.dtype) && element_count(type.shape) == 1,
                "the loss '{}' must be one floating element, not {}", loss, to_string(type));
  for (const TensorId id : forward.outputs) {
    if (id != kept) forward.tensors[id].role = Role::Temporary;
  }
  forward.outputs = {kept};
  return forward;
}

Prepared prepare(Program forward, const Settings& settings, std::int64_t rank) {
  return Preparer(std::move(forward), settings).run(rank);
}

}  // namespace braid::training
