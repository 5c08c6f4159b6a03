#include "cli/train/text_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/train/hashes.h"
#include "common/console.h"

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
  if (count != 1) refuse("a model of text has one input, but this one has {}", count);
  const bool holds_bytes =
      !is_floating(type.dtype) && type.dtype != DType::Bool && type.dtype != DType::Int8;
  if (!holds_bytes || type.shape.size() != 2 || element_count(type.shape) == 0) {
    refuse("a model of text takes integers [batch, length], as an embedding does, but '{}' is {}",
           name, to_string(type));
  }
}

void require_causal(Program model, const std::string& device, NamedArrays batch) {
  const TextInputs inputs(model);
  const std::int64_t length = inputs.type.shape[1];
  const std::int64_t half = length / 2;
  if (half == 0) return;
  const std::vector<std::int64_t> targets = batch.at(std::string(targets_input)).to_integers();
  batch.erase(std::string(targets_input));
  Instance instance(compile(std::move(model), {.device = device}));
  const auto first_halves = [&] {
    Array logits = instance.run(batch)[0].converted(DType::Float32);
    const std::int64_t classes = logits.shape().back();
    for (std::int64_t i = 0; i < logits.size(); ++i) {
      if (i / classes % length >= half) logits.elements<float>()[i] = 0;
    }
    return logits;
  };
  const Array before = first_halves();
  std::vector<std::int64_t> tokens = batch.at(inputs.name).to_integers();
  for (std::int64_t i = 0; i < std::ssize(tokens); ++i) {
    if (i % length >= half) tokens[i] = tokens[i] == targets[0] ? tokens[0] : targets[0];
  }
  batch[inputs.name] = Array::from_integers(inputs.type, tokens);
  // Some kernels for convolutions mix all positions, and so differ by rounding.
  constexpr double rounding = 1e-5;
  if (relative_error(first_halves(), before) <= rounding) return;
  refuse(
      "the model is not causal: its output for a byte depends on later ones, so it would learn to "
      "read the answer; give attention layers `causal: true`, or a mask");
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
