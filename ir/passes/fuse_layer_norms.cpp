#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

constexpr DType wide = DType::Float32;
constexpr std::int64_t most_streamed_rows = 16;

/// The one row that all of `view`'s rows are, if it is a constant that all sizes share.
std::optional<View> shared_row(const Rewrite& rewrite, const View& view) {
  const std::int64_t last = view.rank() - 1;
  if (!rewrite.is_constant(view) || rewrite.tensor(view.tensor).varies_with_sizes ||
      view.dtype == DType::Float64 || distinct_elements(select_axes(view, all_axes(last))) != 1)
    return std::nullopt;
  return select_axes(view, {last});
}

/// A layer norm, and a product that reads some of its rows, as matrices and vectors.
class NormedProduct {
 public:
  NormedProduct(Rewrite& rewrite, InstructionId norm, InstructionId product)
      : rewrite_(rewrite), norm_(norm), product_(product) {}

  bool match() {
    const Instruction& norm = rewrite_[norm_];
    const Instruction& product = rewrite_[product_];
    if (product.opcode != op::matmul || !rewrite_.is_pure(product_) || is_wrapped(product) ||
        product.inputs.size() > residual_input || product.outputs[0].size() == 0 ||
        product.inputs[0].tensor != norm.outputs[0].tensor)
      return false;
    const std::vector<View> matrices = matmul_operands(product);
    normed_ = matrices[0];
    weights_ = matrices[1];
    result_ = matrices.back();
    const View row = select_axes(norm.outputs[0], row_axes(norm));
    std::vector<View> inputs = norm.inputs;
    if (normed_.rank() != 2 || !is_contiguous(row) || row.size() != normed_.shape[1] ||
        !is_contiguous(select_axes(normed_, {1})) || normed_.offset % row.size() != 0 ||
        (normed_.shape[0] > 1 && normed_.strides[0] % row.size() != 0) ||
        !carry_all_over(normed_, norm.outputs[0], inputs))
      return false;
    x_ = inputs[0];
    const auto row_or = [&](bool is_there, const View& view, std::int64_t size, double number) {
      const auto constant = [&] {
        return rewrite_.add_constant(Array::from_doubles({wide, {}}, {number}));
      };
      return is_there ? shared_row(rewrite_, view) : broadcast(constant(), {size});
    };
    const auto scale = row_or(inputs.size() > 1, inputs[1 % inputs.size()], row.size(), 1);
    const auto shift = row_or(inputs.size() > 2, inputs.back(), row.size(), 0);
    const auto bias =
        row_or(product.inputs.size() > bias_input, matrices[bias_input], result_.shape[1], 0);
    if (!scale || !shift || !bias) return false;
    scale_ = *scale;
    shift_ = *shift;
    bias_ = *bias;
    return true;
  }

  /// Each tile of columns repeats the norm's work, which then takes longer than a kernel for it.
  [[nodiscard]] bool is_large() const { return x_.size() * result_.shape[1] > 1'250'000'000; }

  /// `keeps_normed` asks for the norm's own result too, if the product reads all of it.
  void fuse(const Target& target, bool keeps_normed) {
    const View weights = rewrite_.add_temporary(weights_.type(), {1, 0});
    const View bias = rewrite_.add_temporary({wide, bias_.shape});
    Instruction fused = rewrite_[product_];
    fused.opcode = op::normed_matmul;
    fused.inputs = {x_, weights, bias};
    fused.outputs = {result_};
    fused.attributes = {attr::epsilon(attribute(rewrite_[norm_], attr::epsilon))};
    if (!target.runs_compound(fused) || !rewrite_.can_run_at(product_, fused) ||
        !can_scale_weights())
      return;
    fold(weights, bias);

    if (keeps_normed && rewrite_.is_whole(normed_) && !is_large()) {
      for (const View& affine : {scale_, shift_})
        fused.inputs.push_back(rewrite_.copy_before(product_, affine, wide, {}));
      fused.outputs.push_back(normed_);
      rewrite_.erase(norm_);
    } else if (x_.shape[0] <= most_streamed_rows || is_large()) {
      // A kernel for few rows gets this norm from `fuse_norms_and_gates`.
      const View rows = rewrite_.compute_before(product_, op::layer_norm, {x_}, x_.dtype,
                                                {attr::axes({1}), *fused.attributes.begin()});
      fused.opcode = op::matmul;
      fused.inputs = {rows, weights, broadcast(bias, result_.shape)};
      fused.attributes.clear();
    }
    rewrite_.replace(product_, std::move(fused));
  }

 private:
  /// Weights that something else reads would be stored twice.
  [[nodiscard]] bool can_scale_weights() const {
    const Tensor& weights = rewrite_.tensor(weights_.tensor);
    if (!rewrite_.is_constant(weights_) || weights.varies_with_sizes ||
        rewrite_.readers(weights_.tensor).size() > 1 || !rewrite_.is_whole(weights_))
      return false;
    const Magnitude own = magnitude_of(weights.value);
    const Magnitude scale = magnitude_of(rewrite_.tensor(scale_.tensor).value);
    return own.is_finite && scale.is_finite &&
           magnitude_of(rewrite_.tensor(shift_.tensor).value).is_finite &&
           (weights_.dtype != DType::Float16 || fits_float16(2 * own.largest * scale.largest));
  }

  /// Moves the scale and the shift into `weights` and `bias`, and centres each column.
  void fold(const View& weights, const View& bias) {
    const auto [depth, columns] = std::pair(weights.shape[0], weights.shape[1]);
    const auto compute = [&](Opcode opcode, std::vector<View> inputs, Attributes attributes = {}) {
      return rewrite_.compute_before(product_, opcode, std::move(inputs), wide,
                                     std::move(attributes));
    };
    const View affine =
        compute(op::concat, {broadcast(scale_, {1, depth}), broadcast(shift_, {1, depth})},
                {attr::axis(0)});
    const View sums = compute(op::matmul, {affine, weights_});
    rewrite_.insert_before(product_,
                           {op::add, {select_axes(slice(sums, 0, 1, 1), {1}), bias_}, {bias}});

    const View share =
        rewrite_.add_constant(Array::from_doubles({wide, {}}, {1.0 / static_cast<double>(depth)}));
    const View means = compute(op::mul, {slice(sums, 0, 0, 1), broadcast(share, {1, columns})});
    Instruction centre{op::fused,
                       {weights_, transposed(broadcast(scale_, {columns, depth})),
                        broadcast(means, weights.shape)},
                       {weights}};
    centre.epilogue = {3, {}, {{op::mul, {0, 1}, wide}, {op::sub, {3, 2}, weights.dtype}}};
    rewrite_.insert_before(product_, std::move(centre));
  }

  Rewrite& rewrite_;
  InstructionId norm_, product_;
  View x_, normed_, weights_, result_;
  View scale_, shift_, bias_;
};

void fuse_into_readers(Rewrite& rewrite, InstructionId norm, const Target& target,
                       bool has_open_sizes) {
  const TensorId normed = rewrite[norm].outputs[0].tensor;
  std::vector<InstructionId> readers(rewrite.readers(normed).begin(),
                                     rewrite.readers(normed).end());
  std::ranges::sort(readers,
                    [&](InstructionId a, InstructionId b) { return rewrite.is_before(a, b); });
  std::vector<std::pair<InstructionId, NormedProduct>> products;
  for (const InstructionId reader : readers) {
    NormedProduct product(rewrite, norm, reader);
    if (product.match() && (has_open_sizes || !product.is_large()))
      products.emplace_back(reader, std::move(product));
  }
  // The first reader goes last, when it is known whether any other still needs the norm's result.
  for (; !products.empty(); products.pop_back()) {
    auto& [reader, product] = products.back();
    product.fuse(target, reader == readers.front() && rewrite.readers(normed).size() > 1);
  }
}

}  // namespace

Program fuse_layer_norms(Program program, const Target& target, bool has_open_sizes) {
  if (!contains(program, op::layer_norm)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& norm = rewrite[id];
    if (norm.opcode == op::layer_norm && rewrite.defines_temporary(id) &&
        !rewrite.is_mutable(norm.outputs[0]) && norm.inputs[0].dtype == norm.outputs[0].dtype &&
        attribute(norm, attr::epsilon) >= 0)
      fuse_into_readers(rewrite, id, target, has_open_sizes);
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
