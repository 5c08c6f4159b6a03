#pragma once

// Programs in which thousands of instructions meet in one tensor. Each has `width` columns, and two
// or three instructions for each.

#include <braid/ir/functions.h>

#include <string>
#include <vector>

namespace braid::testing {

class WideProgram {
 public:
  explicit WideProgram(std::int64_t width)
      : width_(width), x_(builder_.input("x", {DType::Float32, {4, width, 3}})) {}

  /// A concat, which the passes dissolve, whose pieces are read one by one.
  Program split_concat() {
    std::vector<Value> pieces;
    pieces.reserve(width_);
    for (std::int64_t i = 0; i < width_; ++i) pieces.push_back(tanh(column(x_, i)));
    const Value joined = concat(pieces, 1);
    for (std::int64_t i = 0; i < width_; ++i) output(relu(column(joined, i)));
    return builder_.finish();
  }

  /// Each column of a mutable tensor is written, read, and later written again, out of order.
  Program interleaved_columns() {
    const Value table = builder_.mutable_buffer(x_.view().type());
    for (std::int64_t i = 0; i < width_; ++i) {
      write(table, i);
      output(relu(column(table, i)));
    }
    for (std::int64_t i = 0; i < width_; ++i) write(table, i * 7 % width_);
    return builder_.finish();
  }

  /// Each reader may look at all that the writers wrote.
  Program all_read_all() {
    const Value table = filled(builder_.buffer(x_.view().type()));
    for (std::int64_t i = 0; i < width_; ++i) output(look_up(table, i));
    return builder_.finish();
  }

  /// The same, and then each column is overwritten.
  Program all_read_all_and_overwritten() {
    const Value table = filled(builder_.mutable_buffer(x_.view().type()));
    for (std::int64_t i = 0; i < width_; ++i) output(look_up(table, i));
    filled(table);
    return builder_.finish();
  }

  /// Each reader may look at all the columns so far, as in a cache.
  Program growing_prefix() {
    const Value table = builder_.buffer(x_.view().type());
    for (std::int64_t i = 0; i < width_; ++i) {
      write(table, i);
      output(look_up(table.slice(1, 0, i + 1), i));
    }
    return builder_.finish();
  }

  /// Readers that a GPU cannot batch: of sizes that all differ, or alike but unevenly spaced.
  Program unlike_readers() {
    for (std::int64_t i = 0; i < width_; ++i) {
      const Value total = reduce("reduce_sum", x_.slice(1, 0, i + 1), {1}, true);
      output(matmul(total, tanh(column(x_, i + 3 < width_ ? i : 0)).transpose(1, 2)));
    }
    return builder_.finish();
  }

  /// Thousands of temporaries are freed at once, and thousands of another size then live together.
  Program many_free_blocks() {
    std::vector<Value> pieces;
    pieces.reserve(width_);
    for (std::int64_t i = 0; i < width_; ++i) pieces.push_back(tanh(column(x_, i)));
    const Value joined = concat(pieces, 1);
    for (std::int64_t i = 0; i < width_; ++i)
      pieces[i] = relu(column(joined, i).broadcast_to({4, 8, 3}));
    output(concat(pieces, 1));
    return builder_.finish();
  }

 private:
  static Value column(const Value& table, std::int64_t i) { return table.slice(1, i, i + 1); }

  Value look_up(const Value& table, std::int64_t i) {
    return take(table, builder_.scalar(static_cast<double>(i), DType::Int64), 1);
  }

  void write(const Value& table, std::int64_t i) {
    builder_.call_into("tanh", {column(x_, i)}, {column(table, i)});
  }

  Value filled(const Value& table) {
    for (std::int64_t i = 0; i < width_; ++i) write(table, i);
    return table;
  }

  void output(const Value& value) {
    builder_.output("y" + std::to_string(builder_.program().outputs.size()), value);
  }

  Builder builder_;
  std::int64_t width_;
  Value x_;
};

}  // namespace braid::testing
