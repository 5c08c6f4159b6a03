#include <braid/engine/stages/carried.h>

#include <utility>
#include <vector>

namespace braid::stages {

void Carried::replace(const Tensors& next) {
  Tensors copies;
  for (const auto& [name, tensor] : next) copies[name] = memory_.allocate(tensor.type);
  try {
    for (const auto& [name, tensor] : next) memory_.copy(copies[name].memory.get(), tensor);
    memory_.finish();
  } catch (...) {
    memory_.end_call();  // It must not hold on to another's memory.
    throw;
  }
  tensors_ = std::move(copies);
  memory_.end_call();
}

void Carried::take(const std::string& name, const Held& tensor, std::optional<std::int64_t> axis,
                   std::int64_t rows) {
  const Shape& shape = tensor.type.shape;
  const auto split = shape.begin() + axis.value_or(0);
  TensorType whole = tensor.type;
  TensorType part{whole.dtype, {split, shape.end()}};
  const std::size_t stride = part.bytes();
  if (axis) whole.shape[*axis] = part.shape[0] = rows;
  std::vector<Held> parts(element_count({shape.begin(), split}));
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] = {.type = part, .memory = {tensor.memory, tensor.memory.get() + i * stride}};
  tensors_[name] = memory_.join(parts, whole);
  memory_.finish();
}

}  // namespace braid::stages
