// Prints a model made of Braid's layers, with its loss, for training_steps.py.

#include <braid/ir/layers.h>
#include <braid/ir/text.h>
#include <braid/ir/training/losses.h>

#include <iostream>

int main(int count, char** arguments) {
  using namespace braid;
  const std::string_view name = count == 2 ? arguments[1] : "";
  if (name != "transformer" && name != "convolutional") {
    std::cerr << "usage: layer_programs transformer|convolutional\n";
    return 2;
  }
  const nn::TransformerBlock block(32, 4, nn::Mask::Causal);
  nn::Conv2d grouped(8, 12, 3, 0, 2);
  grouped.stride = grouped.padding = grouped.dilation = 2;
  const nn::Sequential transformer{{nn::Embedding(50, 32), nn::PositionEmbedding(16, 32), block,
                                    block, nn::LayerNorm(32), nn::Linear(32, 50)}};
  const nn::Sequential convolutional{{nn::Conv2d(3, 8, 3), nn::ReLU(), nn::MaxPool2d{3, 2, 1},
                                      grouped, nn::Tanh(), nn::AvgPool2d(), nn::Flatten(),
                                      nn::Linear(48, 10)}};
  Builder builder;
  const Value logits = name == "transformer"
                           ? transformer(builder.input("x", {DType::Int64, {8, 16}}))
                           : convolutional(builder.input("x", {DType::Float32, {8, 3, 18, 18}}));
  const Shape targets(logits.shape().begin(), logits.shape().end() - 1);
  builder.output("loss",
                 training::cross_entropy(logits, builder.input("y", {DType::Int64, targets})));
  std::cout << to_text(builder.finish());
}
