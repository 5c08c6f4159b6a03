#include <braid/ir/array_view.h>
#include <braid/ir/element.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/require.h>
#include <braid/ir/training/buckets.h>
#include <braid/ir/training/differentiate.h>
#include <braid/ir/training/optimiser.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/training/prepare.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <set>

namespace braid::training {
namespace {

/// Where one entry of a snapshot lies in the step's state.
struct Slot {
  std::string key;
  std::string state;
  View view;
};

/// Puts a step together, with the model's own weights and nothing learnt.
class Assembler {
 public:
  Assembler(Prepared prepared, const Settings& settings, const Replica& replica)
      : prepared_(std::move(prepared)),
        settings_(settings),
        replica_(replica),
        step_(std::move(prepared_.program)),
        builder_(step_.builder()) {
    std::set<TensorId> holders;
    for (const Parameter& parameter : prepared_.parameters) holders.insert(parameter.place.tensor);
    holders_.assign(holders.begin(), holders.end());
    buckets_ = plan_buckets(step_.base(), holders_);
    for (std::size_t i = 0; i < buckets_.size(); ++i) add_state(i);
    for (TensorId id = 0; id < step_.base().tensors.size(); ++id) {
      const Tensor& tensor = step_.base().tensors[id];
      if (tensor.role != Role::State) continue;
      std::string key = id == prepared_.runs ? "runs" : std::string(state_prefix) + tensor.name;
      slots_.push_back({std::move(key), tensor.name, whole_view(id, tensor.type)});
    }
  }

  [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }

  [[nodiscard]] Program assemble() {
    add_loss();
    if (settings_.until != Category::Loss) add_gradients();
    if (settings_.until == Category::Gradient) add_gradient_outputs();
    if (settings_.until == Category::Optimisation) add_optimiser();
    Program program = step_.finish();
    for (Instruction& instruction : program.instructions) {
      for (View& input : instruction.inputs) {
        const auto home = homes_.find(input.tensor);
        if (home == homes_.end()) continue;
        input = in_bucket(input, buckets_[home->second], trained_[home->second].working.view());
      }
    }
    return passes::remove_unused(std::move(program));
  }

 private:
  void add_state(std::size_t index) {
    const Bucket& bucket = buckets_[index];
    for (const auto& [id, offset] : bucket.offsets) homes_[id] = index;
    const DType master = arithmetic_type(bucket.dtype);
    std::map<std::string, Value> kept;
    for (const std::string& kind : kept_kinds(settings_)) {
      const std::string name = fmt::format("training/{}/{}", index, kind);
      const Value flat = builder_.state(name, Array({master, {bucket.size}}));
      kept.emplace(kind, flat);
      for (const Parameter& parameter : prepared_.parameters) {
        if (!bucket.offsets.contains(parameter.place.tensor)) continue;
        slots_.push_back(
            {kind + "/" + parameter.name, name, in_bucket(parameter.place, bucket, flat.view())});
      }
    }
    const Value working = bucket.dtype == master
                              ? kept.at("parameters")
                              : builder_.state(fmt::format("training/{}/parameters/half", index),
                                               Array({bucket.dtype, {bucket.size}}));
    trained_.push_back({kept, working, {}});
  }

  [[nodiscard]] Value averaged(const Value& flat) const {
    if (!replica_.average) return flat;
    Value mean = replica_.average(flat);
    BRAID_REQUIRE(mean.view().type() == flat.view().type() && is_contiguous(mean.view()),
                  "the average of {} must be contiguous and of that type, not {}",
                  to_string(flat.view().type()), to_string(mean.view().type()));
    return mean;
  }

  void add_loss() {
    const Builder::Scope scope(builder_, "loss");
    builder_.set_category(Category::Loss);
    const DType dtype = arithmetic_type(prepared_.loss.dtype);
    const Value own = builder_.buffer({dtype, {1}});
    builder_.assign(own, step_.value(prepared_.loss));
    step_.output(std::string(loss_output), averaged(own).select(0, 0), dtype);
  }

  void add_gradients() {
    const std::vector<Value> gradients = differentiate(step_, prepared_.loss, holders_);
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      const Bucket& bucket = buckets_[index];
      const Builder::Scope scope(builder_, fmt::format("bucket{}", index));
      const Value flat = builder_.buffer({arithmetic_type(bucket.dtype), {bucket.size}});
      for (const auto& [id, offset] : bucket.offsets) {
        builder_.assign(step_.value(in_bucket(step_.whole(id).view(), bucket, flat.view())),
                        gradients[std::ranges::lower_bound(holders_, id) - holders_.begin()]);
      }
      trained_[index].gradient = averaged(flat);
    }
  }

  void add_gradient_outputs() {
    for (const Parameter& parameter : prepared_.parameters) {
      const std::size_t index = homes_.at(parameter.place.tensor);
      const View place =
          in_bucket(parameter.place, buckets_[index], trained_[index].gradient->view());
      step_.output("gradients/" + parameter.name, step_.value(place), place.dtype);
    }
  }

  void add_optimiser() {
    const Builder::Scope scope(builder_, "optimiser");
    builder_.set_category(Category::Optimisation);
    std::optional<Value> norm;
    if (settings_.max_gradient_norm) {
      norm = gradient_norm(settings_, trained_);
      step_.output(std::string(gradient_norm_output), *norm, norm->dtype());
    }
    const Value rate = builder_.input(std::string(learning_rate_input), {DType::Float32, {}});
    optimise(settings_, trained_, step_.whole(prepared_.runs), rate, norm);
  }

  Prepared prepared_;
  const Settings& settings_;
  const Replica& replica_;
  Extension step_;
  Builder& builder_;
  std::vector<TensorId> holders_;  ///< The tensors that hold parameters, in order.
  std::vector<Bucket> buckets_;
  std::map<TensorId, std::size_t> homes_;  ///< Each holder's bucket.
  std::vector<Trained> trained_;
  std::vector<Slot> slots_;
};

void check_start(const Snapshot& start, const std::vector<Slot>& slots, const Settings& settings) {
  const auto is_parameter = [](const std::string& key) {
    return key.starts_with(parameter_prefix);
  };
  const bool is_whole = !std::ranges::all_of(start, is_parameter, &Snapshot::value_type::first);
  std::set<std::string_view> known;
  for (const Slot& slot : slots) {
    known.insert(slot.key);
    const auto entry = start.find(slot.key);
    BRAID_REQUIRE(entry != start.end() || !is_whole,
                  "the snapshot has no '{}'; was it made with other settings, or another model?",
                  slot.key);
    if (entry == start.end()) continue;
    const TensorType& type = entry->second.type();
    BRAID_REQUIRE(
        type.shape == slot.view.shape && is_floating(type.dtype) == is_floating(slot.view.dtype),
        "'{}' must be {}, but the snapshot has {}", slot.key, to_string(slot.view.type()),
        to_string(type));
  }
  // A part of a step has no use for the optimiser's state, and frozen parameters have no slot.
  if (settings.until != Category::Optimisation) return;
  for (const auto& [key, value] : start) {
    // Stored checkpoints may hold moments for literals.
    BRAID_REQUIRE(known.contains(key) || is_parameter(key) || is_literal(key) || key == tuning_key,
                  "this step has no use for '{}'; was the snapshot made with other settings?", key);
  }
}

/// Gives the program's state its first values.
void load(Program& program, const std::vector<Slot>& slots, const Snapshot& values) {
  std::map<std::string, Array*> state;
  for (Tensor& tensor : program.tensors) {
    if (tensor.role == Role::State) state[tensor.name] = &tensor.value;
  }
  for (const Slot& slot : slots) {
    const auto entry = values.find(slot.key);
    if (entry == values.end()) continue;
    const Array value = entry->second.converted(slot.view.dtype);
    Array& target = *state.at(slot.state);
    if (target.type() == value.type() && is_contiguous(slot.view)) {
      target = value;  // The forward program's own state shares its elements with the caller's.
    } else {
      copy_elements(value, whole_view(0, value.type()), target, slot.view);
    }
  }
  for (const auto& [name, value] : state) {
    const auto half = state.find(name + "/half");
    if (half != state.end() && name.starts_with("training/"))
      *half->second = value->converted(half->second->dtype());
  }
}

/// `forward` with the values that `start` has for parameters that this step does not train. The
/// others stay, because passes look at values, and a resumed step must be the same program.
Program with_frozen(const Program& forward, const Settings& settings, Snapshot start) {
  for (const NamedConstant& constant : trainable_constants(forward, settings.frozen))
    start.erase(std::string(parameter_prefix) + constant.name);
  return with_parameters(forward, start);
}

}  // namespace

struct Step::Parts {
  Program program;
  std::vector<Slot> slots;
  std::vector<std::string> names;
};

Step::Step(const Program& forward, const Settings& settings, const Snapshot& start,
           const Replica& replica) {
  check_settings(settings);
  validate(forward);
  Prepared prepared = prepare(with_frozen(forward, settings, start), settings, replica.rank);
  Parts parts;
  Snapshot values = start;
  for (const Parameter& parameter : prepared.parameters) {
    parts.names.push_back(parameter.name);
    values.try_emplace(std::string(parameter_prefix) + parameter.name, parameter.initial);
  }
  Assembler assembler(std::move(prepared), settings, replica);
  parts.slots = assembler.slots();
  check_start(start, parts.slots, settings);
  parts.program = assembler.assemble();
  load(parts.program, parts.slots, values);
  validate(parts.program);
  parts_ = std::make_shared<const Parts>(std::move(parts));
}

const Program& Step::program() const { return parts_->program; }

std::vector<std::string> Step::parameter_names() const { return parts_->names; }

Snapshot Step::snapshot(const std::function<Array(std::string_view)>& read_state) const {
  Snapshot snapshot;
  std::string name;
  Array state;
  for (const Slot& slot : parts_->slots) {
    if (slot.state != name) state = read_state(name = slot.state);
    snapshot.emplace(slot.key, copy_of(state, slot.view));
  }
  return snapshot;
}

}  // namespace braid::training
