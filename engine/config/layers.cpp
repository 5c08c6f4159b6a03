#include <braid/engine/config/layers.h>
#include <braid/engine/names.h>
#include <braid/ir/layers.h>

#include <fmt/core.h>

#include <algorithm>
#include <functional>

namespace braid::config {
namespace {

constexpr std::int64_t most_size = 1 << 24;
constexpr std::int64_t most_heads = 1024;
constexpr std::int64_t most_weights = 1 << 28;

/// One layer's settings, and what it has to know of the layers before it.
struct LayerSettings {
  const Setting& setting;
  Shape input;
  std::int64_t position;
  std::int64_t& weights;

  [[nodiscard]] std::int64_t width() const { return input.back(); }
  [[nodiscard]] std::int64_t out_width() const {
    return setting.at("out_width").integer(1, most_size);
  }

  [[nodiscard]] std::uint64_t seed() const {
    const Setting* given = setting.find("seed");
    return given != nullptr ? given->integer(0, INT64_MAX) : position;
  }

  [[nodiscard]] bool flag(std::string_view key, bool fallback) const {
    const Setting* given = setting.find(key);
    return given != nullptr ? given->boolean() : fallback;
  }

  /// Call it before allocating.
  void reserve(std::int64_t count) const {
    weights += count;
    if (weights > most_weights) setting.reject("the layers would have more than 2^28 weights");
  }

  [[nodiscard]] nn::Mask reserve_mask() const {
    if (input.size() < 3) setting.reject("attention needs 'length' in the first layer");
    if (!flag("causal", false)) return nn::Mask::None;
    reserve(input[1] * input[1]);
    return nn::Mask::Causal;
  }
};

nn::Layer make_linear(const LayerSettings& layer) {
  layer.reserve(layer.width() * layer.out_width());
  nn::Linear linear(layer.width(), layer.out_width(), layer.seed());
  if (!layer.flag("bias", true)) linear.bias.reset();
  return linear;
}

nn::Layer make_layer_norm(const LayerSettings& layer) {
  layer.reserve(2 * layer.width());
  nn::LayerNorm norm(layer.width());
  if (const Setting* epsilon = layer.setting.find("epsilon")) {
    norm.epsilon = epsilon->number();
    if (norm.epsilon < 0) epsilon->reject("'epsilon' must not be negative");
  }
  return norm;
}

nn::Layer make_attention_head(const LayerSettings& layer) {
  layer.reserve(3 * layer.width() * layer.out_width());
  return nn::AttentionHead(layer.width(), layer.out_width(), layer.reserve_mask(), layer.seed());
}

nn::Layer make_multi_head_attention(const LayerSettings& layer) {
  layer.reserve(4 * layer.width() * layer.width());
  const std::int64_t heads = layer.setting.at("heads").integer(1, most_heads);
  const nn::Mask mask = layer.reserve_mask();
  const std::uint64_t seed = layer.seed();
  return layer.setting.at("heads").blame(
      [&] { return nn::MultiHeadAttention(layer.width(), heads, mask, seed); });
}

template <class Plain>
nn::Layer make_plain(const LayerSettings& /*layer*/) {
  return Plain{};
}

struct LayerKind {
  std::string_view name;
  std::vector<std::string_view> keys;
  nn::Layer (*make)(const LayerSettings&);
};

/// Finds the layer that `setting` names, and checks its keys.
const LayerKind& kind_of(const Setting& setting) {
  static const std::vector<LayerKind> kinds = {
      {"linear", {"out_width", "bias", "seed"}, make_linear},
      {"layer_norm", {"epsilon"}, make_layer_norm},
      {"attention_head", {"out_width", "causal", "seed"}, make_attention_head},
      {"multi_head_attention", {"heads", "causal", "seed"}, make_multi_head_attention},
      {"relu", {}, make_plain<nn::ReLU>},
      {"gelu", {}, make_plain<nn::GELU>},
      {"sigmoid", {}, make_plain<nn::Sigmoid>},
      {"tanh", {}, make_plain<nn::Tanh>},
      {"softmax", {}, make_plain<nn::Softmax>},
  };
  std::vector<std::string_view> names(kinds.size());
  std::ranges::transform(kinds, names.begin(), &LayerKind::name);
  const LayerKind& kind =
      kinds[setting.blame([&] { return choose_name("layer", setting.key(), names); })];
  std::vector<std::string_view> keys = kind.keys;
  keys.insert(keys.end(), {"width", "length", "batch"});
  setting.allow_only(keys);
  return kind;
}

/// Lists may be nested, so that an alias can repeat a block of layers.
void flatten(const Setting& model, std::vector<Setting>& layers) {
  if (model.is_list()) {
    for (const Setting& item : model.items()) flatten(item, layers);
  } else if (model.is_text()) {
    layers.push_back(model.as_key());
  } else if (model.entries().size() == 1) {
    layers.push_back(model.entries()[0]);
  } else {
    model.reject("a layer is one 'name: {settings}'; put several layers in a list");
  }
}

Shape input_shape(const Setting& first) {
  const Setting* batch = first.find("batch");
  Shape shape = {batch != nullptr ? batch->integer(1, most_size) : 1};
  if (const Setting* length = first.find("length")) shape.push_back(length->integer(1, most_size));
  shape.push_back(first.at("width").integer(1, most_size));
  return shape;
}

void check_stated_sizes(const Setting& layer, const Shape& input) {
  const auto check = [&](std::string_view key, std::int64_t actual) {
    const Setting* stated = layer.find(key);
    if (stated == nullptr || stated->integer(1, most_size) == actual) return;
    stated->reject(fmt::format("'{}' is {}, but the layer before gives {}", key, stated->text(),
                               to_string(input)));
  };
  check("batch", input.front());
  check("length", input.size() == 3 ? input[1] : 0);
  check("width", input.back());
}

}  // namespace

Program build_layers(const Setting& model) {
  std::vector<Setting> layers;
  flatten(model, layers);
  if (layers.empty()) model.reject("the list of layers is empty");
  std::vector<std::reference_wrapper<const LayerKind>> kinds;
  std::ranges::transform(layers, std::back_inserter(kinds), kind_of);

  Builder builder;
  const TensorType type{DType::Float32, input_shape(layers[0])};
  Value value = layers[0].blame([&] { return builder.input("x", type); });
  std::int64_t weights = 0;
  // As nn::Sequential does, but a layer's sizes come from the result of the one before.
  for (std::int64_t i = 0; i < std::ssize(layers); ++i) {
    check_stated_sizes(layers[i], value.shape());
    const nn::Layer layer = kinds[i].get().make({layers[i], value.shape(), i, weights});
    const Builder::Scope scope(builder, model.is_list() ? std::to_string(i) : "");
    value = layers[i].blame([&] { return layer(value); });
  }
  builder.output("y", value);
  return builder.finish();
}

}  // namespace braid::config
