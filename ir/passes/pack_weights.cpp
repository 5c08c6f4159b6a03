// Packed weights are ordinary constants, which products read through ordinary views. So they are
// folded, shared and saved like any others, and any device can run the result.

#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/replace_each.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

namespace braid::passes {
namespace {

constexpr std::int64_t vector_columns = 16;

/// Columns `first` on, as `count` panels along a new first axis.
View in_panels(View view, std::int64_t first, std::int64_t count, std::int64_t width) {
  const std::int64_t last = view.rank() - 1;
  view = slice(std::move(view), last, first, width);
  view.shape.insert(view.shape.begin(), count);
  view.strides.insert(view.strides.begin(), width * view.strides.back());
  return view;
}

/// A narrower panel is a little slower, but a remainder is another instruction.
std::int64_t choose_panel_width(std::int64_t columns) {
  if (columns <= panel_columns) return columns;
  for (std::int64_t width = panel_columns; width >= panel_columns / 2; width -= vector_columns) {
    if (columns % width == 0) return width;
  }
  return panel_columns;
}

/// A conv of single pixels is a matmul, and as one can read its weights in panels. That matters
/// once a block of its rows of filters would lie on more pages than a processor keeps track of.
std::optional<Instruction> as_matmul(const Instruction& conv) {
  constexpr std::int64_t fewest_weights = 1 << 14;
  const auto is_single = [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  };
  const View& weights = conv.inputs[1];
  if (conv.opcode != op::conv || attribute(conv, attr::groups) != 1 ||
      !std::ranges::all_of(window_of(conv), is_single))
    return std::nullopt;
  // Columns that are left over would read the whole image again.
  const std::int64_t filters = weights.shape[0];
  if (filters <= panel_columns || filters % choose_panel_width(filters) != 0 ||
      weights.size() < fewest_weights)
    return std::nullopt;
  Instruction matmul = conv;
  matmul.opcode = op::matmul;
  matmul.attributes = {};
  matmul.inputs[1] = select_axes(weights, {1, 0});
  const auto by_pixels = [](const View& image, View& rows) {
    const std::optional<View> flat = reshape(select_axes(image, channels_last_order(image.rank())),
                                             {image.size() / image.shape[1], image.shape[1]});
    if (flat) rows = *flat;
    return flat && flat->strides[1] == 1;
  };
  bool fits =
      by_pixels(conv.inputs[0], matmul.inputs[0]) && by_pixels(conv.outputs[0], matmul.outputs[0]);
  for (std::size_t i = bias_input; i < conv.inputs.size(); ++i)
    fits = fits && by_pixels(addend_of(conv, i), matmul.inputs[i]);
  return fits ? std::optional(std::move(matmul)) : std::nullopt;
}

class Packer {
 public:
  explicit Packer(std::vector<Tensor>& tensors) : tensors_(tensors) {}

  /// The copies of all weights, which `fold_constants` will run.
  [[nodiscard]] std::vector<Instruction> take_copies() { return std::move(copies_); }

  void pack(Instruction product, std::vector<Instruction>& list) {
    if (!is_worth_packing(product)) return list.push_back(std::move(product));
    if (std::optional<Instruction> matmul = as_matmul(product)) product = std::move(*matmul);
    if (product.opcode == op::conv) {
      product.inputs[1] = packed_filters(product.inputs[1]);
      return list.push_back(std::move(product));
    }
    const std::int64_t columns = product.outputs[0].shape.back();
    const std::int64_t width = choose_panel_width(columns);
    list.push_back(panels_of(product, 0, columns / width, width));
    if (const std::int64_t rest = columns % width; rest > 0)
      list.push_back(panels_of(std::move(product), columns - rest, 1, rest));
  }

 private:
  [[nodiscard]] bool is_worth_packing(const Instruction& product) const {
    constexpr std::int64_t fewest_weights = 1024;  // Fewer stay in the cache however they lie.
    if (!is_product(product) || is_wrapped(product) || product.outputs[0].size() == 0) return false;
    const View& weights = product.inputs[1];
    const Tensor& tensor = tensors_[weights.tensor];
    // What varies with the sizes would not be folded, and so be packed again in each run.
    if (tensor.role != Role::Constant || tensor.varies_with_sizes || !is_floating(weights.dtype))
      return false;
    if (product.opcode == op::conv) return weights.size() > 0 && weights.strides[0] != 1;
    const auto [terms, columns] = std::pair(weights.shape.end()[-2], weights.shape.back());
    // Rows that overlap, as those of a broadcast do, would take far more memory as a copy.
    return terms * columns >= fewest_weights && columns > few_rows &&
           terms * columns <= element_count(tensor.type.shape);
  }

  /// A batch of products, one for each panel. A panel's weights lie together, row by row.
  Instruction panels_of(Instruction matmul, std::int64_t first, std::int64_t count,
                        std::int64_t width) {
    View& a = matmul.inputs[0];
    a.shape.insert(a.shape.begin(), count);
    a.strides.insert(a.strides.begin(), 0);
    for (View& view : std::span(matmul.inputs).subspan(1))
      view = in_panels(std::move(view), first, count, width);
    matmul.outputs[0] = in_panels(std::move(matmul.outputs[0]), first, count, width);

    // The copy leaves out the batch axes that share weights, so that all sizes ask for the same.
    View& b = matmul.inputs[1];
    Axes kept;
    for (std::int64_t axis = 0; axis < b.rank(); ++axis) {
      if (axis == 0 || axis >= b.rank() - 2 || (b.shape[axis] > 1 && b.strides[axis] != 0))
        kept.push_back(axis);
    }
    const View copy = copy_of(select_axes(b, kept), width);
    b = {copy.tensor, b.dtype, b.shape, Strides(b.rank(), 0)};
    for (std::size_t i = 0; i < kept.size(); ++i) b.strides[kept[i]] = copy.strides[i];
    if (count == 1) drop_first_axis(matmul);
    return matmul;
  }

  static void drop_first_axis(Instruction& matmul) {
    const Axes rest = other_axes({0}, matmul.outputs[0].rank());
    for (View& input : matmul.inputs) input = select_axes(input, rest);
    matmul.outputs[0] = select_axes(matmul.outputs[0], rest);
  }

  /// A row of filters for each tap and channel. Rows start on cache lines, and are not a large
  /// power of two apart, which would put them all in the same few sets of the cache.
  View packed_filters(const View& weights) {
    const std::int64_t filters = weights.shape[0];
    std::int64_t vectors = (filters + vector_columns - 1) / vector_columns;
    if (vectors % 8 == 0) ++vectors;
    const Axes order = filters_last_order(weights.rank());
    const View copy = copy_of(select_axes(weights, order),
                              filters < vector_columns ? filters : vectors * vector_columns);
    return select_axes(copy, inverse_permutation(order));
  }

  /// Row-major, with rows that are `row_length` apart.
  View copy_of(const View& view, std::int64_t row_length) {
    const auto [known, is_new] =
        known_.try_emplace({view.tensor, view.offset, view.shape, view.strides, row_length});
    if (!is_new) return known->second;
    TensorType type = view.type();
    type.shape.back() = row_length;
    const View whole = whole_view(add({"", type}), type);
    if (row_length == view.shape.back()) {
      copies_.push_back({op::copy, {view}, {whole}});
    } else {
      Shape after(view.rank(), 0);
      after.back() = row_length - view.shape.back();
      const TensorType scalar = {view.dtype, {}};
      const TensorId zero = add({.type = scalar, .role = Role::Constant, .value = Array(scalar)});
      copies_.push_back({op::pad, {view, whole_view(zero, scalar)}, {whole}, {attr::after(after)}});
    }
    return known->second = slice(whole, view.rank() - 1, 0, view.shape.back());
  }

  TensorId add(Tensor tensor) {
    tensors_.push_back(std::move(tensor));
    return tensors_.size() - 1;
  }

  std::vector<Tensor>& tensors_;
  std::vector<Instruction> copies_;
  std::map<std::tuple<TensorId, std::int64_t, Shape, Strides, std::int64_t>, View> known_;
};

}  // namespace

Program pack_weights(Program program) {
  Packer packer(program.tensors);
  replace_each(program, [&](Instruction instruction, std::vector<Instruction>& list) {
    packer.pack(std::move(instruction), list);
  });
  // They go first, where no explicit edge touches them.
  std::vector<Instruction> list = packer.take_copies();
  const std::size_t copies = list.size();
  for (Instruction& instruction : program.instructions) {
    for (InstructionId& earlier : instruction.after) earlier += copies;
    list.push_back(std::move(instruction));
  }
  program.instructions = std::move(list);
  return program;
}

}  // namespace braid::passes
