#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/blas.h>
#include <braid/cpu/kernels/staged.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/view.h>

#include <vector>

namespace braid::cpu {
namespace {

View matrix_of(const View& view) { return select_axes(view, {view.rank() - 2, view.rank() - 1}); }

template <class T>
class Matmul final : public Kernel {
 public:
  explicit Matmul(const Instruction& instruction)
      : Matmul(matmul_operands(instruction), activation_of(instruction)) {}

  void run(const Arguments& arguments) const override {
    static constexpr T zero = 0;
    std::byte* const scratch = arguments.scratch;
    for (std::int64_t i = 0, count = batches_[0].size(); i < count; ++i) {
      const auto operand = [&](std::size_t k) {
        return arguments.operands[k] + offset_of(batches_[k], i);
      };
      std::byte* const output = operand(batches_.size() - 1);
      const Matrix<T> c = c_.place<T>(output, scratch);
      start_(has_bias_ ? operand(2) : reinterpret_cast<const std::byte*>(&zero),
             reinterpret_cast<std::byte*>(c.data));
      multiply_add(a_.fetch<T>(operand(0), scratch), b_.fetch<T>(operand(1), scratch), c);
      if (activation_ == Activation::Relu) rectify(c);
      c_.flush(output, scratch);
    }
  }

 private:
  Matmul(const std::vector<View>& operands, Activation activation)
      : has_bias_(operands.size() == 4),
        activation_(activation),
        a_(stage(operands[0])),
        b_(stage(operands[1])),
        c_(stage(operands.back())),
        start_(has_bias_ ? matrix_of(operands[2]) : View{0, dtype_of<T>, c_.view().shape, {0, 0}},
               c_.view()) {
    for (const View& view : operands) {
      batches_.push_back(in_bytes(select_axes(view, all_axes(view.rank() - 2))));
    }
  }

  Staged stage(const View& view) {
    return {*this, matrix_of(view), 1, dtype_of<T>, Staged::Order::Either};
  }

  bool has_bias_;
  Activation activation_;
  Staged a_, b_, c_;
  Copy start_;  ///< Fills the result with the bias, or with zeros.
  std::vector<View> batches_;
};

}  // namespace

KernelPointer make_matmul(const Instruction& instruction) {
  return make_typed<Matmul>(arithmetic_type(instruction), instruction);
}

}  // namespace braid::cpu
