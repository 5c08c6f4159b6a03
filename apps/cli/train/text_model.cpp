#include "cli/train/text_model.h"

#include <braid/ir/error.h>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/train/draws.h"

namespace braid::apps {
namespace {

/// `fraction` is uniform in [0, 1). A temperature of 0 takes the likeliest.
std::int64_t draw(std::span<const float> logits, double temperature, double fraction) {
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) return likeliest - logits.begin();
  std::vector<double> sums;
  for (const float logit : logits) sums.push_back(std::exp((logit - *likeliest) / temperature));
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  return std::upper_bound(sums.begin(), sums.end() - 1, fraction * sums.back()) - sums.begin();
}

}  // namespace

TextInputs::TextInputs(const Program& program) {
  int count = 0;
  for (const TensorId id : program.inputs) {
    const Tensor& input = program.tensors[id];
    if (input.name.ends_with("attention_mask")) {
      const std::vector<double> ones(element_count(input.type.shape), 1);
      masks[input.name] = Array::from_doubles(input.type, ones);
    } else if (input.name != targets_input) {
      name = input.name;
      type = input.type;
      ++count;
    }
  }
  if (count != 1) {
    throw InputError(fmt::format("a model of text has one input, but this one has {}", count));
  }
  const bool holds_bytes =
      !is_floating(type.dtype) && type.dtype != DType::Bool && type.dtype != DType::Int8;
  if (!holds_bytes || type.shape.size() != 2 || element_count(type.shape) == 0) {
    throw InputError(fmt::format(
        "a model of text takes integers [batch, length], as an embedding does, but '{}' is {}",
        name, to_string(type)));
  }
}

std::string sample_text(Program model, const Options& options, const TrainingConfig::Sample& sample,
                        std::uint64_t seed) {
  const TextInputs inputs(model);
  const std::int64_t window = inputs.type.shape[1];
  Instance instance(compile(std::move(model), options));
  const Draws draws(seed);
  NamedArrays feed = inputs.masks;
  std::string text = sample.prompt;
  for (std::int64_t i = 0; i < sample.length; ++i) {
    // The model is causal, so the zeros after the text do not matter.
    const std::int64_t used = std::min(std::ssize(text), window);
    std::vector<std::int64_t> tokens(element_count(inputs.type.shape), 0);
    std::transform(text.end() - used, text.end(), tokens.begin(),
                   [](unsigned char byte) { return byte; });
    feed[inputs.name] = Array::from_integers(inputs.type, tokens);
    const Array logits = instance.run(feed)[0].converted(DType::Float32);
    const std::int64_t classes = logits.shape().back();
    const std::span next = logits.elements<float>().subspan((used - 1) * classes,
                                                            std::min<std::int64_t>(classes, 256));
    text += static_cast<char>(draw(next, sample.temperature, draws.fraction(i)));
  }
  return text;
}

}  // namespace braid::apps
