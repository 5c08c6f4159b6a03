# step-5.safetensors is a checkpoint of version 1, which every later release must read. The model is
# an optimised export with a folded batch norm, two merged layer norms, a transposed weight, a
# buffer, a scalar parameter and a detached layer. The run trained every initializer with an axis.
model: model.onnx
train: {data: {spirals: 64}, steps: 5, learning_rate: 0.05}
