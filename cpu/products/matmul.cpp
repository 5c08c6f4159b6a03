#include <braid/cpu/kernel.h>
#include <braid/cpu/products/results.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <vector>

namespace braid::cpu {
namespace {

/// Packed weights come as a batch of panels: products that share `a`, and whose results lie side by
/// side. This makes one product of them, and gives the layout of its `b`.
FactorLayout join_panels(std::vector<View>& operands) {
  const View b = operands[1];
  const std::int64_t columns = b.shape.back();
  FactorLayout layout = {b.dtype, b.strides.end()[-2], b.strides.back()};
  const auto continues = [&](const View& view) {
    return view.strides[0] == columns * view.strides.back();
  };
  if (b.rank() < 3 || operands[0].strides[0] != 0 || columns > panel_columns ||
      layout.term_stride == 1 || !std::all_of(operands.begin() + 2, operands.end(), continues)) {
    return layout;
  }
  layout.panel_columns = columns;
  layout.panel_stride = b.strides[0];
  for (View& operand : operands) {
    if (&operand != operands.data()) operand.shape.back() *= b.shape[0];
    operand = select_axes(operand, other_axes({0}, b.rank()));
  }
  return layout;
}

class Matmul final : public Kernel {
 public:
  explicit Matmul(const Instruction& instruction)
      : operands_(matmul_operands(instruction)),
        form_(form_of(instruction)),
        a_(*this, matrix_of(operands_[0]), 1, form_.arithmetic.factors, order_of_a()),
        results_(*this, matrices_from(bias_input), 1, form_.arithmetic.sums),
        product_(*this, with_strides(form_)) {
    for (View& view : operands_) view = batch_in_bytes(view);
    cost_us = static_cast<double>(operands_[0].size()) * product_.cost_us();
  }

  void run(const Arguments& arguments) const override {
    std::byte* const scratch = arguments.scratch;
    for (std::int64_t i = 0, count = operands_[0].size(); i < count; ++i) {
      const auto operand = [&](std::size_t k) {
        return k < operands_.size() ? arguments.operands[k] + offset_of(operands_[k], i) : nullptr;
      };
      std::byte* const output = operand(operands_.size() - 1);
      const Lines a = lines_of(a_, operand(0), scratch);
      const Product::Operands whole =
          results_.start(operand(1), operand(bias_input), operand(residual_input), output, scratch);
      for (std::int64_t first = 0; first < whole.rows; first += product_.band_rows()) {
        Product::Operands band = band_of(whole, first, product_.band_rows());
        band.a = from_row(a, first).data;
        product_.run_band(band);
      }
      results_.flush(output, scratch);
    }
  }

 private:
  Product::Form form_of(const Instruction& instruction) {
    const View& a = instruction.inputs[0];
    const View& b = instruction.inputs[1];
    const Product::Loop loop = Product::choose_loop(a, b);
    const DType sums = arithmetic_type(instruction);
    const FactorLayout layout = join_panels(operands_);
    // A few rows would not repay putting the terms of `b` in pairs.
    const bool is_thin = loop == Product::Loop::Dots || a.shape.end()[-2] <= few_rows;
    return {.loop = loop,
            .arithmetic = is_thin ? plain_arithmetic(sums)
                                  : best_arithmetic(sums, a.dtype, b.dtype, a.shape.back()),
            .rows = operands_.back().shape.end()[-2],
            .columns = operands_.back().shape.back(),
            .depth = a.shape.back(),
            .b = layout,
            .activation = instruction.epilogue};
  }

  /// Only tiles that take one term at a time can step across a transposed `a`.
  [[nodiscard]] Staged::Order order_of_a() const {
    const bool can_step =
        form_.loop == Product::Loop::Tiles && form_.arithmetic.terms_per_lane() == 1;
    return can_step ? Staged::Order::Either : Staged::Order::RowMajor;
  }

  [[nodiscard]] Product::Form with_strides(Product::Form form) const {
    form.a_stride = a_.row_stride();
    form.a_step = a_.column_stride();
    return form;
  }

  [[nodiscard]] std::vector<View> matrices_from(std::size_t first) const {
    std::vector<View> matrices;
    for (const View& view : std::span(operands_).subspan(first))
      matrices.push_back(matrix_of(view));
    return matrices;
  }

  std::vector<View> operands_;  ///< Once it is made, only their batch axes, in bytes.
  Product::Form form_;
  Staged a_;
  Results results_;
  Product product_;
};

}  // namespace

KernelPointer make_matmul(const Instruction& instruction) {
  return std::make_unique<Matmul>(instruction);
}

}  // namespace braid::cpu
