#include <braid/ir/onnx/pytorch/exporters.h>
#include <braid/ir/onnx/pytorch/kinks.h>
#include <braid/ir/onnx/restore.h>

namespace braid::onnx_import {
namespace {

/// Whatever made the file, batch norm's mean and variance are not parameters.
void mark_statistics(Restoration& model) {
  using Kind = training::Origin::Kind;
  for (const Node& node : model.graph.nodes) {
    if (node.op_type != "BatchNormalization") continue;
    for (std::size_t i = 3; i < node.inputs.size(); ++i) {
      if (!model.is_constant(node.inputs[i])) continue;
      Kind& kind = model.origins.constants[node.inputs[i]].kind;
      if (kind == Kind::Parameter) kind = Kind::Buffer;
    }
  }
}

}  // namespace

Graph restore(const Graph& exported, Restored what) {
  Restoration model(exported);
  restore_dynamo_weights(model);
  restore_torchscript_weights(model);
  mark_statistics(model);
  if (what == Restored::Gradients) {
    restore_dynamo_gradients(model);
    mark_kinks(model);
  }
  return model.finish();
}

}  // namespace braid::onnx_import
