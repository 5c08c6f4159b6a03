#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/layouts.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/quantized_layouts.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// Whether libraries can take operand `index` of a product: its inputs, then its output.
bool suits_libraries(const Instruction& product, std::size_t index) {
  const bool is_output = index == product.inputs.size();
  const View& view = is_output ? product.outputs[0] : product.inputs[index];
  if (product.opcode == op::conv) return is_channels_last(view);
  const std::optional<BlasMatrix> matrix = as_blas_matrix(view);
  if (index < bias_input) return matrix.has_value();
  const bool is_one_row = !is_output && view.strides.end()[-2] == 0 && view.strides.back() == 1;
  return is_one_row || (matrix && matrix->row_major);
}

/// A matmul operand's batch axes, as few as its strides allow.
View batch_of(const View& operand) {
  View batch = select_axes(operand, all_axes(operand.rank() - 2));
  coalesce({&batch, 1});
  return batch;
}

/// A GPU's kernels take one batch axis, and any other is a loop of launches. Whether that costs
/// more than copies that would merge the axes.
bool has_scattered_batch(const Instruction& product, const Target& target) {
  constexpr std::int64_t most_launches = 4;
  if (!target.is_gpu() || product.opcode != op::matmul) return false;
  const View result = matmul_operands(product).back();
  const auto can_merge = [](const View& operand) {
    const View batch = batch_of(operand);
    return batch.rank() < 2 || std::ranges::count(batch.strides, 0) == 0;
  };
  return result.rank() > 3 &&
         select_axes(result, all_axes(result.rank() - 3)).size() > most_launches &&
         std::ranges::all_of(product.inputs, can_merge);
}

class Arranger {
 public:
  Arranger(Rewrite& rewrite, const Target& target, InstructionId id)
      : rewrite_(rewrite),
        target_(target),
        id_(id),
        product_(rewrite[id]),
        is_conv_(product_.opcode == op::conv) {}

  void run() {
    for (const std::size_t i : {0, 1}) {
      const bool suits =
          product_.inputs[0].dtype == product_.inputs[1].dtype && suits_libraries(product_, i);
      if (!suits && rewrite_.is_updated(product_.inputs[i])) return;
    }
    if (target_.is_gpu() && is_conv_) pad_channels();
    // Libraries want both factors alike, and the addends like the result.
    const DType a = product_.inputs[0].dtype;
    const DType b = product_.inputs[1].dtype;
    const DType factors = a == b ? a : std::max({a, b, DType::Float32});
    const View output = product_.outputs[0];
    // The host's kernels convert for themselves, a block at a time.
    for (std::size_t i = 0; i < product_.inputs.size() && target_.cores() == 0; ++i) {
      const DType dtype = i < bias_input ? factors : output.dtype;
      if (product_.inputs[i].dtype != dtype || (i == 1 && needs_packing())) copy_input(i, dtype);
    }
    if (gains_from_rows()) copy_input(0, factors);
    const bool merges_batch =
        has_scattered_batch(product_, target_) && !target_.takes_layout(product_);
    if (merges_batch) merge_batch_axes();
    for (std::size_t i = 0; i < product_.inputs.size() && !has_fast_layout(product_, target_);
         ++i) {
      if (!suits_libraries(product_, i) && !(i == 1 && is_packed()))
        copy_input(i, product_.inputs[i].dtype);
    }
    const bool suits = suits_libraries(product_, product_.inputs.size()) &&
                       !(merges_batch && batch_of(output).rank() > 1);
    if (suits || has_fast_layout(product_, target_)) {
      return rewrite_.replace(id_, std::move(product_));
    }
    product_.outputs = {rewrite_.add_temporary(output.type(), library_order(output))};
    rewrite_.insert_before(id_, product_);
    rewrite_.replace(id_,
                     {op::copy, product_.outputs, {output}, {}, product_.name, product_.category});
  }

 private:
  [[nodiscard]] Axes library_order(const View& view) const {
    return is_conv_ ? channels_last_order(view.rank()) : all_axes(view.rank());
  }

  /// The order in which a GPU reads weights: along the sum, except that a depthwise convolution has
  /// a thread for each channel.
  [[nodiscard]] Axes packed_order() const {
    const View& weights = product_.inputs[1];
    Axes order = library_order(weights);
    if (!is_conv_) std::swap(order.end()[-1], order.end()[-2]);
    if (is_conv_ && is_depthwise(product_))
      std::rotate(order.begin(), order.begin() + 1, order.end());
    return order;
  }

  [[nodiscard]] bool wants_packing() const {
    return target_.is_gpu() && rewrite_.is_fixed(product_.inputs[1]);
  }

  [[nodiscard]] bool is_packed() const {
    const View stored = select_axes(product_.inputs[1], packed_order());
    return wants_packing() &&
           is_contiguous(is_conv_ ? stored
                                  : select_axes(stored, {stored.rank() - 2, stored.rank() - 1}));
  }

  [[nodiscard]] bool needs_packing() const { return wants_packing() && !is_packed(); }

  /// Only libraries take a left factor that is transposed. They start slowly, and need a second
  /// kernel for an activation, so a copy is the lesser evil unless the product is large and plain.
  [[nodiscard]] bool gains_from_rows() const {
    const View& left = product_.inputs[0];
    if (is_conv_ || !is_packed() || left.strides.back() == 1 || rewrite_.is_updated(left) ||
        (activation_of(product_) != Activation::Other && work_of(product_).operations > 1e9))
      return false;
    Instruction with_rows = product_;
    with_rows.inputs[0] = whole_view(left.tensor, left.type());
    return !target_.takes_layout(product_) && target_.takes_layout(with_rows);
  }

  void copy_input(std::size_t index, DType dtype) {
    View& input = product_.inputs[index];
    const Axes order = index == 1 && wants_packing() ? packed_order() : library_order(input);
    const std::int64_t broadcast_axes = is_conv_ ? 0 : input.rank() - (index < bias_input ? 2 : 1);
    input = rewrite_.copy_before(id_, input, dtype, order, broadcast_axes);
  }

  /// A factor keeps its orientation, so that neighbouring elements are copied together.
  void merge_batch_axes() {
    for (std::size_t i = 0; i < product_.inputs.size(); ++i) {
      View& input = product_.inputs[i];
      if (batch_of(input).rank() < 2) continue;
      const bool is_transposed = i < bias_input && input.strides.end()[-2] == 1;
      input = rewrite_.copy_before(id_, is_transposed ? transposed(input) : input, input.dtype, {});
      if (is_transposed) input = transposed(input);
    }
  }

  /// What was copied to give `factor`, if anything. Whatever writes its type rounds as that copy
  /// did.
  [[nodiscard]] View before_rounding(const View& factor) const {
    const std::optional<InstructionId> id = rewrite_.producer(factor.tensor);
    if (!id || rewrite_[*id].opcode != op::copy) return factor;
    const Instruction& copy = rewrite_[*id];
    const bool fits = same_elements(copy.outputs[0], factor) &&
                      copy.inputs[0].dtype == DType::Float32 &&
                      !rewrite_.is_mutable(copy.inputs[0]);
    return fits ? copy.inputs[0] : factor;
  }

  /// Whether a conv's windows do not overlap or leave the image, and have whole packs of terms.
  [[nodiscard]] bool has_patches() const {
    const auto is_patch = [](const WindowAxis& axis) {
      return axis.stride == axis.window && axis.dilation == 1 && axis.before == 0 &&
             axis.output * axis.window <= axis.input;
    };
    const View& weights = product_.inputs[1];
    return std::ranges::all_of(window_of(product_), is_patch) &&
           weights.size() / weights.shape[0] % 8 == 0;
  }

  /// Makes a pixel of each patch, and so a plain matrix product of the conv.
  void flatten_patches() {
    const std::vector<WindowAxis> axes = window_of(product_);
    for (View& factor : std::span(product_.inputs).first(2)) {
      const View source = before_rounding(factor);
      const std::int64_t rank = source.rank();
      // The taps keep their axes, and those that count the patches are added.
      View patches = source;
      Shape pixels = {source.shape[0]};
      Axes order = {0};
      for (std::int64_t axis = 2; axis < rank; ++axis) {
        const std::int64_t window = axes[axis - 2].window;
        order.push_back(patches.rank());
        pixels.push_back(source.shape[axis] / window);
        patches.shape[axis] = window;
        patches.shape.push_back(pixels.back());
        patches.strides.push_back(window * source.strides[axis]);
      }
      for (std::int64_t axis = 1; axis < rank; ++axis) order.push_back(axis);
      const View copy = rewrite_.copy_before(id_, patches, factor.dtype, order);
      pixels.push_back(copy.size() / element_count(pixels));
      Axes channels_first = all_axes(rank);
      std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
      factor = select_axes(*reshape(select_axes(copy, order), pixels), channels_first);
    }
    attr::strides.set(product_.attributes, Shape(axes.size(), 1));
    attr::after.set(product_.attributes, Shape(axes.size(), 0));
  }

  /// An image's three channels cannot be loaded in whole words, but four can. The kernels for
  /// volumes load eight. Either way the image is copied, so patches cost no more to flatten.
  void pad_channels() {
    const std::int64_t channels = product_.inputs[0].shape[1];
    const bool is_volume = product_.inputs[0].rank() == 5;
    const std::int64_t grain = is_volume ? 8 : 4;
    if (channels % (is_volume ? grain : 2) == 0 || attribute(product_, attr::groups) != 1) return;
    if (has_patches()) return flatten_patches();
    for (View& factor : std::span(product_.inputs).first(2)) {
      Shape after(factor.rank(), 0);
      after[1] = grain - channels % grain;
      TensorType type = factor.type();
      type.shape[1] += after[1];
      const View padded = rewrite_.add_temporary(type, library_order(factor));
      const View zero = rewrite_.add_constant(Array({factor.dtype, {}}));
      rewrite_.insert_before(
          id_, {op::pad, {before_rounding(factor), zero}, {padded}, {attr::after(after)}});
      factor = padded;
    }
  }

  Rewrite& rewrite_;
  const Target& target_;
  InstructionId id_;
  Instruction product_;
  bool is_conv_;
};

}  // namespace

bool has_fast_layout(const Instruction& product, const Target& target) {
  if (product.opcode == op::block_matmul)
    return product.inputs[0].strides[1] == 1 && product.outputs[0].strides[1] == 1;
  if (has_scattered_batch(product, target)) return target.takes_layout(product);
  for (std::size_t i = 0; i <= product.inputs.size(); ++i) {
    if (!suits_libraries(product, i)) return target.takes_layout(product);
  }
  return true;
}

Program choose_layouts(Program program, const Target& target) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& instruction = rewrite[id];
    if (is_integer_product(instruction)) arrange_integer_product(rewrite, target, id);
    if (is_product(instruction) && instruction.opcode != op::block_matmul && rewrite.is_pure(id) &&
        is_floating(instruction.inputs[0].dtype) && instruction.inputs[0].size() > 0 &&
        instruction.outputs[0].size() > 0) {
      Arranger(rewrite, target, id).run();
    }
  }
  // Siblings that read one operand have each asked for the same copy.
  return share_duplicates(rewrite.finish());
}

}  // namespace braid::passes
