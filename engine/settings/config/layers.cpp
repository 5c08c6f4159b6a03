#include <braid/engine/settings/config/sections.h>
#include <braid/engine/settings/names.h>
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
  const Yaml& setting;
  Shape input;
  std::int64_t position;
  std::int64_t& weights;

  [[nodiscard]] std::int64_t width() const { return input.back(); }
  [[nodiscard]] std::int64_t out_width() const {
    return setting.at("out_width").integer(1, most_size);
  }

  [[nodiscard]] std::uint64_t seed() const {
    const Yaml* given = setting.find("seed");
    return given != nullptr ? given->integer(0, INT64_MAX) : position;
  }

  [[nodiscard]] bool flag(std::string_view key, bool fallback) const {
    const Yaml* given = setting.find(key);
    return given != nullptr ? given->boolean() : fallback;
  }

  [[nodiscard]] std::int64_t size(std::string_view key, std::int64_t lowest,
                                  std::int64_t fallback) const {
    const Yaml* given = setting.find(key);
    return given != nullptr ? given->integer(lowest, most_size) : fallback;
  }

  [[nodiscard]] nn::Dropout dropout(std::string_view key, double fallback) const {
    const Yaml* given = setting.find(key);
    if (given == nullptr) return {fallback};
    if (given->number() < 0 || given->number() >= 1)
      given->reject(fmt::format("'{}' must be at least 0 and below 1", key));
    return {given->number()};
  }

  [[nodiscard]] std::int64_t length() const {
    if (input.size() < 3) setting.reject("attention needs 'length' in the first layer");
    return input[input.size() - 2];
  }

  void require_image() const {
    if (input.size() != 4)
      setting.reject(
          fmt::format("{} needs 'channels' and 'height' in the first layer", setting.key()));
  }

  /// Call it before allocating.
  void reserve(std::int64_t count) const {
    weights += count;
    if (weights > most_weights) setting.reject("the layers would have more than 2^28 weights");
  }

  [[nodiscard]] nn::Mask reserve_mask() const {
    const std::int64_t positions = length();
    if (!flag("causal", false)) return nn::Mask::None;
    reserve(positions * positions);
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
  if (const Yaml* epsilon = layer.setting.find("epsilon")) {
    norm.epsilon = epsilon->number();
    if (norm.epsilon < 0) epsilon->reject("'epsilon' must not be negative");
  }
  return norm;
}

nn::Layer make_attention_head(const LayerSettings& layer) {
  layer.reserve(3 * layer.width() * layer.out_width());
  return nn::AttentionHead(layer.width(), layer.out_width(), layer.reserve_mask(), layer.seed());
}

/// `matrices` is the count of its weights, over the width squared.
template <class Layer>
Layer with_heads(const LayerSettings& layer, std::int64_t matrices) {
  layer.reserve(matrices * layer.width() * layer.width());
  const std::int64_t heads = layer.setting.at("heads").integer(1, most_heads);
  const nn::Mask mask = layer.reserve_mask();
  const std::uint64_t seed = layer.seed();
  return layer.setting.at("heads").blame([&] { return Layer(layer.width(), heads, mask, seed); });
}

nn::Layer make_multi_head_attention(const LayerSettings& layer) {
  return with_heads<nn::MultiHeadAttention>(layer, 4);
}

nn::Layer make_transformer_block(const LayerSettings& layer) {
  auto block = with_heads<nn::TransformerBlock>(layer, 12);
  block.dropout = layer.dropout("dropout", 0);
  return block;
}

nn::Layer make_embedding(const LayerSettings& layer) {
  if (layer.position > 0) layer.setting.reject("an embedding must be the first layer");
  const std::int64_t count = layer.setting.at("count").integer(1, most_size);
  layer.reserve(count * layer.out_width());
  return nn::Embedding(count, layer.out_width(), layer.seed());
}

nn::Layer make_position_embedding(const LayerSettings& layer) {
  if (layer.input.size() != 3) layer.setting.reject("positions need 'length' in the first layer");
  layer.reserve(layer.length() * layer.width());
  return nn::PositionEmbedding(layer.length(), layer.width(), layer.seed());
}

nn::Layer make_dropout(const LayerSettings& layer) { return layer.dropout("rate", 0.5); }

nn::Layer make_causal_mask(const LayerSettings& layer) {
  layer.reserve(layer.width() * layer.width());
  return nn::CausalMask{};
}

nn::Layer make_conv2d(const LayerSettings& layer) {
  constexpr std::int64_t widest_window = 64;
  layer.require_image();
  const std::int64_t channels = layer.setting.at("out_channels").integer(1, most_size);
  const std::int64_t window = layer.setting.at("window").integer(1, widest_window);
  layer.reserve(layer.input[1] * channels * window * window);
  nn::Conv2d conv(layer.input[1], channels, window, layer.seed());
  conv.stride = layer.size("stride", 1, 1);
  conv.padding = layer.size("padding", 0, 0);
  if (!layer.flag("bias", true)) conv.bias.reset();
  return conv;
}

template <class Pool>
nn::Layer make_pool(const LayerSettings& layer) {
  layer.require_image();
  const std::int64_t window = layer.size("window", 1, 2);
  return Pool{window, layer.size("stride", 1, window), layer.size("padding", 0, 0)};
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
const LayerKind& kind_of(const Yaml& setting) {
  static const std::vector<LayerKind> kinds = {
      {"linear", {"out_width", "bias", "seed"}, make_linear},
      {"layer_norm", {"epsilon"}, make_layer_norm},
      {"attention_head", {"out_width", "causal", "seed"}, make_attention_head},
      {"multi_head_attention", {"heads", "causal", "seed"}, make_multi_head_attention},
      {"transformer_block", {"heads", "causal", "dropout", "seed"}, make_transformer_block},
      {"embedding", {"count", "out_width", "seed"}, make_embedding},
      {"position_embedding", {"seed"}, make_position_embedding},
      {"dropout", {"rate"}, make_dropout},
      {"causal_mask", {}, make_causal_mask},
      {"conv2d", {"out_channels", "window", "stride", "padding", "bias", "seed"}, make_conv2d},
      {"max_pool2d", {"window", "stride", "padding"}, make_pool<nn::MaxPool2d>},
      {"avg_pool2d", {"window", "stride", "padding"}, make_pool<nn::AvgPool2d>},
      {"flatten", {}, make_plain<nn::Flatten>},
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
  if (kind.make != make_embedding) keys.insert(keys.end(), {"width", "channels", "height"});
  keys.insert(keys.end(), {"length", "batch"});
  setting.allow_only(keys);
  return kind;
}

/// Lists may be nested, so that an alias can repeat a block of layers.
void flatten(const Yaml& model, std::vector<Yaml>& layers) {
  if (model.is_list()) {
    for (const Yaml& item : model.items()) flatten(item, layers);
  } else if (model.is_text()) {
    layers.push_back(model.as_key());
  } else if (model.entries().size() == 1) {
    layers.push_back(model.entries()[0]);
  } else {
    model.reject("a layer is one 'name: {settings}'; put several layers in a list");
  }
}

TensorType input_type(const Yaml& first, const LayerKind& kind) {
  const Yaml* batch = first.find("batch");
  Shape shape = {batch != nullptr ? batch->integer(1, most_size) : 1};
  const auto add = [&](std::string_view key) {
    shape.push_back(first.at(key).integer(1, most_size));
  };
  if (first.find("channels") != nullptr || first.find("height") != nullptr) {
    add("channels");
    add("height");
  } else if (first.find("length") != nullptr) {
    add("length");
  }
  if (kind.make == make_embedding) return {DType::Int64, shape};
  add("width");
  return {DType::Float32, shape};
}

void check_stated_sizes(const Yaml& layer, const Value& value) {
  const Shape& input = value.shape();
  const auto check = [&](std::string_view key, std::int64_t actual) {
    const Yaml* stated = layer.find(key);
    if (stated == nullptr || stated->integer(1, most_size) == actual) return;
    stated->reject(fmt::format("'{}' is {}, but the layer before gives {}", key, stated->text(),
                               to_string(input)));
  };
  check("batch", input.front());
  check("length", input.size() == (is_floating(value.dtype()) ? 3 : 2) ? input[1] : 0);
  check("channels", input.size() == 4 ? input[1] : 0);
  check("height", input.size() == 4 ? input[2] : 0);
  check("width", input.back());
}

}  // namespace

Program build_layers(const Yaml& model) {
  std::vector<Yaml> layers;
  flatten(model, layers);
  if (layers.empty()) model.reject("the list of layers is empty");
  std::vector<std::reference_wrapper<const LayerKind>> kinds;
  std::ranges::transform(layers, std::back_inserter(kinds), kind_of);

  Builder builder;
  const TensorType type = input_type(layers[0], kinds[0]);
  Value value = layers[0].blame([&] { return builder.input("x", type); });
  std::int64_t weights = 0;
  // As nn::Sequential does, but a layer's sizes come from the result of the one before.
  for (std::int64_t i = 0; i < std::ssize(layers); ++i) {
    check_stated_sizes(layers[i], value);
    if (value.size(-1) > most_size) layers[i].reject("its input would be wider than 2^24");
    const nn::Layer layer = kinds[i].get().make({layers[i], value.shape(), i, weights});
    const Builder::Scope scope(builder, model.is_list() ? std::to_string(i) : "");
    value = layers[i].blame([&] { return layer(value); });
  }
  builder.output("y", value);
  return builder.finish();
}

}  // namespace braid::config
