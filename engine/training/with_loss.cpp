#include <braid/engine/trainer.h>
#include <braid/ir/require.h>
#include <braid/ir/training/losses.h>

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace braid {
namespace {

std::string choose_output(const Program& model, std::string_view wanted) {
  std::vector<std::string_view> names;
  names.reserve(model.outputs.size());
  for (const TensorId id : model.outputs) names.emplace_back(model.tensors[id].name);
  BRAID_REQUIRE(!names.empty(), "the model has no output to train");
  if (wanted.empty()) return std::string(names.front());
  BRAID_REQUIRE(std::ranges::count(names, wanted) > 0,
                "the model has no output named '{}', only '{}'", wanted, fmt::join(names, "', '"));
  return std::string(wanted);
}

/// Feeds the only output of `model` to the loss, which takes its place.
Program add_loss(Program model, Loss loss) {
  const TensorId output = std::exchange(model.outputs, {}).front();
  model.tensors[output].role = Role::Temporary;
  Builder builder(std::move(model));
  const Value predictions = builder.whole(output);
  const TensorType type = predictions.view().type();
  const std::string targets(targets_input);
  if (loss == Loss::SquaredError) {
    builder.output("loss", training::squared_error(predictions, builder.input(targets, type)));
  } else {
    BRAID_REQUIRE(!type.shape.empty(), "cross-entropy needs an output with an axis of classes");
    const TensorType indices{DType::Int64, {type.shape.begin(), type.shape.end() - 1}};
    builder.output("loss", training::cross_entropy(predictions, builder.input(targets, indices)));
  }
  return builder.finish();
}

}  // namespace

Program with_loss(Program model, Loss loss, std::string_view output) {
  const std::string name = choose_output(model, output);
  model = training::only_outputs(std::move(model), {name});
  const TensorType type = model.tensors[model.outputs.front()].type;
  BRAID_REQUIRE(is_floating(type.dtype), "the output '{}' is {}, which has no gradient", name,
                to_string(type));
  if (loss == Loss::CrossEntropy) model = training::with_logits(std::move(model));
  if (loss != Loss::None) return add_loss(std::move(model), loss);
  BRAID_REQUIRE(element_count(type.shape) == 1, "a loss is one number, but the output '{}' is {}",
                name, to_string(type));
  model.tensors[model.outputs.front()].name = "loss";
  return model;
}

}  // namespace braid
