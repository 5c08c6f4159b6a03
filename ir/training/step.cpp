#include <braid/ir/array_view.h>
#include <braid/ir/element.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/require.h>
#include <braid/ir/training/buckets.h>
#include <braid/ir/training/differentiate.h>
#include <braid/ir/training/fit.h>
#include <braid/ir/training/optimiser.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/training/prepare.h>
#include <braid/ir/training/start.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <set>

namespace braid::training {
namespace {

/// Puts a step together, with the model's own weights and nothing learnt.
class Assembler {
 public:
  Assembler(Prepared prepared, const Settings& settings, const Replica& replica)
      : prepared_(std::move(prepared)),
        settings_(settings),
        replica_(replica),
        builder_(prepared_.program) {
    std::set<TensorId> holders;
    for (const Parameter& parameter : prepared_.parameters) holders.insert(parameter.place.tensor);
    holders_.assign(holders.begin(), holders.end());
    buckets_ = plan_buckets(prepared_.program, holders_);
    for (std::size_t i = 0; i < buckets_.size(); ++i) add_state(i);
    for (TensorId id = 0; id < prepared_.program.tensors.size(); ++id) {
      const Tensor& tensor = prepared_.program.tensors[id];
      if (tensor.role != Role::State) continue;
      std::string key =
          id == prepared_.runs ? std::string(runs_key) : std::string(state_prefix) + tensor.name;
      slots_.push_back({std::move(key), tensor.name, whole_view(id, tensor.type)});
    }
  }

  [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }

  [[nodiscard]] Program assemble() {
    const Value loss = add_loss();
    if (settings_.until != Category::Loss) add_gradients();
    if (settings_.until == Category::Gradient) add_gradient_outputs();
    if (settings_.until == Category::Optimisation) add_optimiser(loss);
    Program program = builder_.program();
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

  /// A copy, since the step goes on to read `value`.
  void add_output(std::string_view name, const Value& value) {
    const Value copy = builder_.buffer(value.view().type());
    builder_.assign(copy, value);
    builder_.output(std::string(name), copy);
  }

  [[nodiscard]] Value add_loss() {
    const Builder::Scope scope(builder_, "loss");
    builder_.set_category(Category::Loss);
    const DType dtype = arithmetic_type(prepared_.loss.dtype);
    const Value own = builder_.buffer({dtype, {1}});
    const Value loss(builder_, prepared_.loss);
    const bool updates = settings_.until == Category::Optimisation;
    builder_.assign(own, updates ? compute(unless_failing(prepared_.program, loss), dtype) : loss);
    Value mean = averaged(own).select(0, 0);
    add_output(loss_output, mean);
    return mean;
  }

  void add_gradients() {
    const std::vector<Value> gradients =
        differentiate(builder_, prepared_.program, prepared_.loss, holders_);
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      const Bucket& bucket = buckets_[index];
      const Builder::Scope scope(builder_, fmt::format("bucket{}", index));
      const Value flat = builder_.buffer({arithmetic_type(bucket.dtype), {bucket.size}});
      for (const auto& [id, offset] : bucket.offsets) {
        builder_.assign({builder_, in_bucket(builder_.whole(id).view(), bucket, flat.view())},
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
      add_output("gradients/" + parameter.name, {builder_, place});
    }
  }

  void add_optimiser(const Value& loss) {
    const Builder::Scope scope(builder_, "optimiser");
    builder_.set_category(Category::Optimisation);
    std::optional<Value> norm;
    if (settings_.max_gradient_norm) {
      norm = gradient_norm(settings_, trained_);
      add_output(gradient_norm_output, *norm);
    }
    const Value rate = builder_.input(std::string(learning_rate_input), {DType::Float32, {}});
    optimise(settings_, trained_, builder_.whole(prepared_.runs), rate, loss, norm);
  }

  Prepared prepared_;
  const Settings& settings_;
  const Replica& replica_;
  Builder builder_;
  std::vector<TensorId> holders_;  ///< The tensors that hold parameters, in order.
  std::vector<Bucket> buckets_;
  std::map<TensorId, std::size_t> homes_;  ///< Each holder's bucket.
  std::vector<Trained> trained_;
  std::vector<Slot> slots_;
};

/// `forward` with the values that `start` has for parameters that this step does not train. The
/// others stay, because passes look at values, and a resumed step must be the same program.
Program with_frozen(const Program& forward, const Settings& settings, Snapshot start) {
  for (const NamedConstant& constant : trainable_constants(forward, settings.frozen))
    start.erase(parameter_key(constant.name));
  return with_values(forward, start);
}

}  // namespace

struct Step::Parts {
  Program program;
  std::vector<Slot> slots;
  Census census;
  Snapshot untrained;  ///< The parameters of the start that have no slot.
};

Step::Step(const Program& forward, const Settings& settings, const Snapshot& start,
           const Replica& replica) {
  check_settings(settings);
  validate(forward);
  Fitted fitted = fit(forward, start, SavedBy::Braid);
  const Program model = with_only_loss(std::move(fitted.program), settings.loss);
  Prepared prepared =
      prepare(with_frozen(model, settings, fitted.snapshot), settings, replica.rank);
  // A run that has begun is never stranded.
  if (!prepared.doubts.empty() && !is_whole(start) && settings.until != Category::Loss)
    fail<UnsupportedError>("the model would not train as in PyTorch: {}", prepared.doubts[0]);

  Parts parts{.census = {.doubts = prepared.doubts}};
  Snapshot values = fitted.snapshot;
  for (const auto& entry : values) {
    if (entry.first.starts_with(parameter_prefix)) parts.untrained.insert(entry);
  }
  for (const Parameter& parameter : prepared.parameters) {
    parts.census.trained.push_back(parameter.name);
    parts.census.parameters += parameter.initial.size();
    parts.untrained.erase(parameter_key(parameter.name));
    values.try_emplace(parameter_key(parameter.name), parameter.initial);
  }
  parts.census.untrained = untrained_names(model, parts.census.trained);
  Assembler assembler(std::move(prepared), settings, replica);
  parts.slots = assembler.slots();
  check_start(fitted.snapshot, parts.slots, model, settings);
  parts.program = assembler.assemble();
  load(parts.program, parts.slots, values);
  validate(parts.program);
  parts_ = std::make_shared<const Parts>(std::move(parts));
}

const Program& Step::program() const { return parts_->program; }

std::vector<std::string> Step::parameter_names() const { return parts_->census.trained; }

const Census& Step::census() const { return parts_->census; }

Snapshot Step::snapshot(const std::function<Array(std::string_view)>& read_state) const {
  Snapshot snapshot = parts_->untrained;
  std::string name;
  Array state;
  for (const Slot& slot : parts_->slots) {
    if (slot.state != name) state = read_state(name = slot.state);
    snapshot.emplace(slot.key, copy_of(state, slot.view));
  }
  return snapshot;
}

}  // namespace braid::training
