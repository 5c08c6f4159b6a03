#include "support/random_program.h"

#include <braid/ir/builder.h>
#include <braid/ir/element.h>
#include <braid/ir/functions.h>
#include <braid/ir/region.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace braid::testing {
namespace {

// Few distinct shapes, so that a GPU has few kernels to compile.
constexpr std::int64_t side = 16;
constexpr std::int64_t half = side / 2;
constexpr std::int64_t channels = 4;  // And the height and width of an image.

class Generator {
 public:
  Generator(std::uint64_t seed, const RandomProgramOptions& options)
      : random_(seed), options_(options) {}

  Program run() {
    const TensorType whole{DType::Float32, {side, side}};
    values_ = {builder_.input("x", whole), builder_.input("y", whole)};
    if (options_.mutates) {
      mutables_ = {builder_.mutable_input("buffer", whole),
                   builder_.state("state", Array::random(whole, random_())),
                   builder_.mutable_buffer(whole)};
      builder_.assign(mutables_.back(), values_[0]);
    }
    if (options_.stores_results) {
      const TensorType small{DType::Float32, {half, half}};
      mutables_.insert(mutables_.end(), {builder_.state("a", Array::random(small, random_())),
                                         builder_.state("b", Array::random(small, random_())),
                                         builder_.mutable_buffer(small)});
      builder_.assign(mutables_.back(), part_of(values_[1]));
    }
    for (int step = 0; step < options_.steps; ++step) add_step();
    expose_results();

    Program program = builder_.finish();
    for (InstructionId id = 0; id < program.instructions.size(); ++id) {
      program.instructions[id].name = std::to_string(id);
    }
    return program;
  }

 private:
  std::int64_t below(std::size_t bound) { return static_cast<std::int64_t>(random_() % bound); }
  const Value& any_of(const std::vector<Value>& values) { return values[below(values.size())]; }

  /// An 8 by 8 view that names each of its elements once.
  Value part_of(Value value) {
    const bool is_strided = below(6) == 0;
    for (const std::int64_t axis : {0, 1}) {
      if (value.size(axis) == half) continue;
      const std::int64_t start = below(4) == 0 ? below(half + 1) : below(2) * half;
      value = is_strided ? value.slice(axis, below(2), side, 2)
                         : value.slice(axis, start, start + half);
    }
    if (below(12) == 0) return value.flip(0);
    return below(6) == 0 ? value.transpose(0, 1) : value;
  }

  Value operand() {
    if (options_.stores_results && below(3) > 0) {
      const std::int64_t age = below(std::min<std::size_t>(values_.size(), 2));
      return part_of(below(2) == 0 ? values_.end()[-1 - age] : any_of(mutables_));
    }
    const Value part = part_of(any_of(options_.mutates && below(3) == 0 ? mutables_ : values_));
    return below(12) == 0 ? part.select(0, below(half)).broadcast_to({half, half}) : part;
  }

  Value weights(const Shape& shape) {
    return builder_.constant(Array::random({DType::Float32, shape}, random_(), -0.3, 0.3));
  }

  void add_step() {
    if (options_.has_control && depth_ < 2 && below(6) == 0) {
      values_.push_back(below(2) == 0 ? branch() : loop());
    } else if (options_.mutates && below(5) < 2) {
      overwrite();
    } else {
      values_.push_back(compute());
    }
    const InstructionId last = builder_.last_instruction();
    if (options_.mutates && depth_ == 0 && last > 0 && below(10) == 0)
      builder_.order(below(last), last);
  }

  /// A few steps, whose values end with the body.
  Value body(const std::vector<Value>& carried = {}) {
    const std::vector<Value> outer = values_;
    values_.insert(values_.end(), carried.begin(), carried.end());
    ++depth_;
    for (std::int64_t steps = below(5); steps > 0; --steps) add_step();
    Value result = part_of(values_.back());
    if (below(2) == 0) result = tanh(result + operand());
    --depth_;
    values_ = outer;
    return result;
  }

  Value is_in_order() {
    const Value first = operand().select(0, 0).select(0, 0);
    return elementwise("less", {first, operand().select(0, 1).select(0, 1)});
  }

  Value branch() {
    const Value condition = is_in_order();
    return builder_.branch(
        condition, [&] { return std::vector{body()}; }, [&] { return std::vector{body()}; })[0];
  }

  /// It ends when its data says so, or after three turns. Its two matrices change places.
  Value loop() {
    const std::vector<Value> initial = {is_in_order(), builder_.scalar(0, DType::Int64), operand(),
                                        operand()};
    const std::vector<Value> last = builder_.loop(initial, [&](const std::vector<Value>& now) {
      const Value next = body({now[2], now[3]});
      const Value turns = now[1] + 1;
      Value goes_on = elementwise("less", {turns, builder_.scalar(3, DType::Int64)});
      if (below(2) == 0) goes_on = elementwise("bitwise_and", {goes_on, is_in_order()});
      return std::vector{goes_on, turns, now[3], below(4) == 0 ? now[2] : next};
    });
    return last[2] - last[3];
  }

  void overwrite() {
    const Value target = part_of(any_of(mutables_));
    if (options_.stores_results && below(3) > 0) return store(target);
    const Value source = operand();
    if (overlaps(target.view(), source.view()) || below(3) == 0) {
      builder_.assign(target, source);
    } else {
      builder_.call_into("sub", {target, source}, {target});
    }
  }

  /// Other work may come between a result and its store, and may read either version.
  void store(const Value& target) {
    const Value result = below(4) == 0 ? scattered(target) : compute();
    if (below(3) == 0) values_.push_back(result);
    if (below(3) == 0) values_.push_back(below(2) == 0 ? tanh(target) : compute());
    builder_.assign(target, part_of(result));
  }

  Value scattered(const Value& data) {
    const Value places = builder_.constant(Array::random({DType::Int64, {2}}, random_(), 0, half));
    const Value updates = operand().slice(1, 0, 2);
    return builder_.call("scatter", {data, updates, places.broadcast_to({half, 2})},
                         {{"reduction", below(2) == 0 ? "none" : "add"}})[0];
  }

  Value compute() {
    const Value a = operand();
    const Value b = operand();
    if (options_.has_layers && below(2) == 0) return layer(a, b).reshape({half, half});
    switch (below(options_.has_host_tasks && depth_ == 0 ? 11 : 10)) {
      case 0:
        return a + b;
      case 1:
        return tanh(a) * b;
      case 2:
        return tanh(matmul(a, b));
      case 3:
        return relu(matmul(a, weights({half, half})) * weights({half}) + weights({half}));
      case 4:
        return matmul(a, weights({half, half})) + b;
      case 5:
        return softmax(a);
      case 6:
        return reduce("reduce_mean", a, {1}, true) - b;
      case 7:
        return concat({a, b}, below(2));
      case 8:
        return (a * 0.5).transpose(0, 1).reshape({-1}).reshape({half, half});
      case 9:
        return fill_in_parts(a, b);
      default:
        return builder_.host_task({a}, {a.view().type()}, reverse_elements)[0];
    }
  }

  Value layer(const Value& a, const Value& b) {
    switch (below(5)) {
      case 0:
        return attend(a, b);
      case 1:
        return pool(image_of(a));
      case 2: {
        const Value x = image_of(a);
        const Value first = convolve(x, 1);
        return concat({first, convolve(x, channels - 1)}, 1);
      }
      default: {
        const Value y = convolve(image_of(a), channels);
        return below(2) == 0 ? y : relu(y + image_of(b));
      }
    }
  }

  /// Stored with its channels first or last.
  Value image_of(const Value& matrix) {
    const Value image = matrix.reshape({1, channels, channels, channels});
    const Value stored = below(2) == 0 ? image : image.permute({0, 3, 1, 2});
    return below(3) == 0 ? relu(stored) : stored;
  }

  /// Keeps the image's size under a 3 by 3 window, sharing the padding at random between a pad of
  /// `fill` and the window's own `attributes`.
  Value padded(const Value& image, double fill, Attributes& attributes) {
    const std::int64_t spare = options_.crops_pads && below(2) == 0 ? 1 : 0;
    Attributes explicit_part;
    for (const char* end : {"before", "after"}) {
      const Shape own = {below(2), below(2)};
      attributes[end] = own;
      explicit_part[end] = Shape{0, 0, 1 - own[0] + spare, 1 - own[1]};
    }
    Value pad =
        builder_.call("pad", {image, builder_.scalar(fill, DType::Float32)}, explicit_part)[0];
    if (spare == 0) return pad;
    const std::int64_t start = below(3);
    return pad.slice(2, start, start + pad.size(2) - 2);
  }

  Value convolve(const Value& image, std::int64_t width) {
    const std::int64_t groups = width == channels ? std::int64_t{1} << below(3) : 1;
    const std::int64_t window = below(2) == 0 ? 1 : 3;
    Attributes attributes = {{"groups", groups}};
    const Value x = window == 1 ? image : padded(image, below(4) == 0 ? 0.5 : 0, attributes);
    Value y = builder_.call("conv", {x, weights({width, channels / groups, window, window})},
                            attributes)[0];
    if (below(2) == 0) y = y * weights({width, 1, 1});
    if (below(2) == 0) y = y + weights({width, 1, 1});
    return below(2) == 0 ? y : tanh(y);
  }

  Value pool(const Value& image) {
    const bool is_max = below(2) == 0;
    Attributes attributes = {{"window", Shape{3, 3}}};
    if (!is_max) attributes["count_padding"] = below(2);
    const Value x = padded(image, is_max && below(2) == 0 ? -INFINITY : 0, attributes);
    return builder_.call(is_max ? "max_pool" : "avg_pool", {x}, attributes)[0];
  }

  Value attend(const Value& queries, const Value& keys) {
    Value scores = matmul(below(2) == 0 ? queries : queries * 0.5, keys.transpose(0, 1));
    if (below(2) == 0) scores = scores * 0.25;
    if (below(2) == 0) scores = scores + (below(2) == 0 ? operand() : weights({half}));
    const Value shares = softmax(scores, below(6) == 0 ? 0 : 1);
    if (below(6) == 0) values_.push_back(shares);
    return matmul(shares, operand());
  }

  /// Interleaved rows, as attention heads write them.
  Value fill_in_parts(const Value& a, const Value& b) {
    Value joined = builder_.buffer({DType::Float32, {half, side}});
    builder_.call_into("tanh", {a}, {joined.slice(1, 0, half)});
    builder_.call_into("tanh", {b}, {joined.slice(1, half, side)});
    return joined;
  }

  static void reverse_elements(std::span<const Array> inputs, std::span<const Array> outputs) {
    with_element_type(inputs[0].dtype(), [&]<class T>(T) {
      std::ranges::reverse_copy(inputs[0].elements<T>(), outputs[0].elements<T>().begin());
    });
  }

  /// What no instruction reads becomes an output. The rest stay temporaries, whose bytes are
  /// reused.
  void expose_results() {
    std::vector<bool> is_read(builder_.program().tensors.size(), false);
    for (const Instruction& instruction : builder_.program().instructions) {
      for (const View& input : instruction.inputs) is_read[input.tensor] = true;
    }
    std::erase_if(values_, [&](const Value& value) { return is_read[value.view().tensor]; });
    values_.insert(values_.end(), mutables_.begin(), mutables_.end());
    for (std::size_t i = 0; i < values_.size(); ++i) builder_.output(std::to_string(i), values_[i]);
  }

  std::mt19937_64 random_;
  RandomProgramOptions options_;
  Builder builder_;
  std::vector<Value> values_;
  std::vector<Value> mutables_;
  int depth_ = 0;  ///< Of bodies.
};

}  // namespace

Program random_program(std::uint64_t seed, const RandomProgramOptions& options) {
  return Generator(seed, options).run();
}

std::vector<Array> random_inputs(const Program& program, std::uint64_t seed) {
  std::vector<Array> inputs;
  inputs.reserve(program.inputs.size());
  for (const TensorId id : program.inputs) {
    const TensorType& type = program.tensors[id].type;
    const Array drawn = Array::random({DType::Float32, type.shape}, seed * 1000 + inputs.size());
    inputs.push_back(drawn.converted(type.dtype));
  }
  return inputs;
}

}  // namespace braid::testing
