#include <braid/ir/compose/basics.h>

#include <algorithm>

namespace braid::compose {

Shape join(std::initializer_list<Shape> parts) {
  Shape all;
  for (const Shape& list : parts) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Shape part(const Shape& list, std::int64_t first, std::int64_t last) {
  last = std::clamp<std::int64_t>(last, 0, std::ssize(list));
  return {list.begin() + std::clamp<std::int64_t>(first, 0, last), list.begin() + last};
}

Axes axes_from(std::int64_t first, std::int64_t last) { return part(all_axes(last), first); }

void require_rank(const Value& x, std::int64_t rank, std::string_view what) {
  BRAID_REQUIRE(x.rank() == rank, "{} must have {} axes, not the shape {}", what, rank,
                to_string(x.shape()));
}

void require_shape(const Value& x, const Shape& shape, std::string_view what) {
  BRAID_REQUIRE(x.shape() == shape, "{} must have the shape {}, not {}", what, to_string(shape),
                to_string(x.shape()));
}

void check_growth(const Builder& builder) {
  const Program& program = builder.program();
  if (program.instructions.size() > most_instructions || program.tensors.size() > most_tensors) {
    fail<UnsupportedError>("unrolled, the model has more than {} instructions or {} tensors",
                           most_instructions, most_tensors);
  }
}

void check_table_size(double entries) {
  if (entries <= 0x1p26) return;
  fail<UnsupportedError>("it needs a table of {:.0f} numbers at compile time; the limit is 2^26",
                         entries);
}

Value scalar_like(const Value& x, double number) { return x.builder().scalar(number, x.dtype()); }

Value integer_list(Builder& builder, const Indices& values) {
  return builder.constant(Array::from_integers({DType::Int64, {std::ssize(values)}}, values));
}

Value iota(Builder& builder, std::int64_t count) {
  check_table_size(static_cast<double>(count));
  return integer_list(builder, all_axes(count));
}

Value buffer_like(const Value& model, DType dtype) {
  const Axes order = storage_order(model.view());
  return model.builder()
      .buffer({dtype, model.permute(order).shape()})
      .permute(inverse_permutation(order));
}

}  // namespace braid::compose
