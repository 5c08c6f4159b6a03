// A band of queries at a time: their scores, the softmax and the product with the values all happen
// while the scores are in the cache.

#include <braid/cpu/costs.h>
#include <braid/cpu/kernel.h>
#include <braid/cpu/products/results.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

namespace braid::cpu {
namespace {

/// Of `a` and `b`, which are matrices, in bands of a size that the number of keys decides.
Product::Form form_of(const View& a, const View& b, std::int64_t keys) {
  constexpr std::int64_t cached_scores = 1 << 16;
  return {.loop = Product::choose_loop(a, b),
          .arithmetic = plain_arithmetic(DType::Float32),
          .rows = a.shape[0],
          .columns = b.shape[1],
          .depth = b.shape[0],
          .a_stride = a.strides[0],
          .b = {b.dtype, b.strides[0], b.strides[1]},
          .most_band_rows = std::clamp<std::int64_t>(cached_scores / (keys + 1), 48, 240),
          .keeps_b = true};
}

class Attention final : public Kernel {
 public:
  explicit Attention(const Instruction& instruction)
      : Attention(instruction, matrix_of(instruction.inputs[0]),
                  transposed(matrix_of(instruction.inputs[1])), matrix_of(instruction.inputs[2])) {}

  void run(const Arguments& arguments) const override {
    std::byte* const scratch = arguments.scratch;
    for (std::int64_t i = 0, count = batches_[0].size(); i < count; ++i) {
      const auto operand = [&](std::size_t k) {
        return arguments.operands[k] + offset_of(batches_[k], i);
      };
      std::byte* const output = operand(batches_.size() - 1);
      const Lines queries = lines_of(queries_, operand(0), scratch);
      const Lines mask = mask_ ? mask_->fetch(operand(mask_input), scratch) : Lines{};
      const Lines hidden = hidden_ ? hidden_->fetch(operand(mask_input + 1), scratch) : Lines{};
      const Product::Operands whole = results_.start(operand(2), nullptr, nullptr, output, scratch);
      scoring_.keep(operand(1), scratch);
      mixing_.keep(operand(2), scratch);
      for (std::int64_t first = 0; first < whole.rows; first += mixing_.band_rows()) {
        Product::Operands band = band_of(whole, first, mixing_.band_rows());
        std::byte* const scores = scratch + scores_;
        scoring_.run_band({.rows = band.rows,
                           .columns = keys_seen_by(first + band.rows - 1),
                           .a = from_row(queries, first).data,
                           .b = operand(1),
                           .c = scores,
                           .c_stride = score_bytes_,
                           .scratch = scratch});
        for (std::int64_t row = 0; row < band.rows; ++row)
          weigh(first + row, as<float>(scores + row * score_bytes_), mask, hidden);
        band.a = scores;
        mixing_.run_band(band);
      }
      results_.flush(output, scratch);
    }
  }

 private:
  Attention(const Instruction& instruction, const View& q, const View& k, const View& v)
      : keys_(v.shape[0]),
        scale_(static_cast<float>(attribute(instruction, attr::scale))),
        softcap_(static_cast<float>(attribute(instruction, attr::softcap))),
        is_causal_(attribute(instruction, attr::causal)),
        masked_to_zero_(attribute(instruction, attr::masked_to_zero)),
        nan_to_zero_(attribute(instruction, attr::nan_to_zero)),
        queries_(*this, q, 1, DType::Float32),
        results_(*this, {matrix_of(instruction.outputs[0])}, 1, DType::Float32),
        // An odd number of cache lines, so that the rows fall in different sets.
        score_bytes_(((keys_ + 15) / 16 | 1) * 64),
        scoring_(*this, form_of(queries_.view(), k, keys_)),
        mixing_(*this,
                form_of({0, DType::Float32, {q.shape[0], keys_}, {score_bytes_ / 4, 1}}, v, keys_)),
        scores_(reserve(mixing_.band_rows() * score_bytes_, DType::UInt8)) {
    if (instruction.inputs.size() > mask_input)
      mask_.emplace(*this, matrix_of(instruction.inputs[mask_input]), 1, DType::Float32);
    if (const std::optional<std::size_t> hidden = find_hidden(instruction))
      hidden_.emplace(*this, matrix_of(instruction.inputs[*hidden]), 1, DType::Bool);
    for (const View& view : operands_of(instruction)) batches_.push_back(batch_in_bytes(view));
    cost_us = static_cast<double>(batches_[0].size()) *
              (scoring_.cost_us() + mixing_.cost_us() + softmax_cost_us(q.shape[0], keys_));
  }

  [[nodiscard]] std::int64_t keys_seen_by(std::int64_t query) const {
    return is_causal_ ? std::min(query + 1, keys_) : keys_;
  }

  /// Turns one query's products with the keys into its weights.
  void weigh(std::int64_t query, float* scores, Lines mask, Lines hidden) const {
    std::int64_t seen = keys_seen_by(query);
    if (softcap_ > 0) {
      const float factor = scale_ / softcap_;
#pragma omp simd
      for (std::int64_t key = 0; key < seen; ++key) scores[key] *= factor;
      loops_.tanh(scores, scores, scores, scores, seen);
    }
    if (hidden_) {
      const std::byte* const flags = from_row(hidden, query).data;
#pragma omp simd
      for (std::int64_t key = 0; key < seen; ++key)
        scores[key] = flags[key] == std::byte{0} ? scores[key] : 0;
    }
    loops_.softmax({.x = scores,
                    .y = scores,
                    .length = seen,
                    .scale = softcap_ > 0 ? softcap_ : scale_,
                    .mask = reinterpret_cast<const float*>(from_row(mask, query).data),
                    .masked_to_zero = masked_to_zero_});
    if (nan_to_zero_ && std::isnan(scores[0])) seen = 0;
    std::fill(scores + seen, scores + keys_, 0);
  }

  std::int64_t keys_;
  float scale_, softcap_;
  bool is_causal_, masked_to_zero_, nan_to_zero_;
  const RowLoops& loops_ = find_row_loops();
  Staged queries_;
  std::optional<Addend> mask_, hidden_;
  Results results_;
  std::int64_t score_bytes_;
  Product scoring_, mixing_;
  std::size_t scores_;
  std::vector<View> batches_;
};

}  // namespace

KernelPointer make_attention(const Instruction& instruction) {
  return std::make_unique<Attention>(instruction);
}

}  // namespace braid::cpu
