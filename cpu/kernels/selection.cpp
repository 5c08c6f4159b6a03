#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/selection.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>

namespace braid::cpu {
namespace {

using selection::Box;

/// The positions that are chosen in one row.
class Chosen {
 public:
  Chosen(std::int64_t* first, const View& result)
      : first_(first), room_(result.shape.back()), stride_(result.strides.back()) {}

  [[nodiscard]] bool is_full() const { return count_ == room_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  void add(std::int64_t position) { first_[stride_ * count_++] = position; }

  void pad() {
    while (!is_full()) add(-1);
  }

 private:
  std::int64_t* first_;
  std::int64_t room_, stride_, count_ = 0;
};

class Nonzero final : public Kernel {
 public:
  explicit Nonzero(const Instruction& instruction)
      : mask_(instruction.inputs[0]), result_(instruction.outputs[0]) {}

  void run(const Arguments& arguments) const override {
    const auto* mask = as<const std::uint8_t>(arguments.operands[0]);
    Chosen chosen(as<std::int64_t>(arguments.operands[1]), result_);
    for (std::int64_t at = 0; at < mask_.shape[0] && !chosen.is_full(); ++at) {
      if (mask[at * mask_.strides[0]] != 0) chosen.add(at);
    }
    chosen.pad();
  }

 private:
  View mask_, result_;
};

class Suppression final : public Kernel {
 public:
  explicit Suppression(const Instruction& instruction)
      : boxes_(instruction.inputs[0]),
        scores_(instruction.inputs[1]),
        result_(instruction.outputs[0]),
        box_rows_(rows_of(boxes_)),
        score_rows_(rows_of(scores_)),
        result_rows_(rows_of(result_)),
        heap_offset_(reserve(scores_.shape.back(), DType::Int64)),
        kept_offset_(reserve(4 * result_.shape.back(), DType::Float32)) {}

  void run(const Arguments& arguments) const override {
    for (std::int64_t row = 0; row < score_rows_.size(); ++row) {
      check_interrupt();
      choose(as<const float>(arguments.operands[0]) + offset_of(box_rows_, row),
             as<const float>(arguments.operands[1]) + offset_of(score_rows_, row),
             {as<std::int64_t>(arguments.operands[3]) + offset_of(result_rows_, row), result_},
             arguments);
    }
  }

 private:
  [[nodiscard]] View rows_of(const View& operand) const {
    return select_axes(operand, all_axes(scores_.rank() - 1));
  }

  [[nodiscard]] Box box_at(const float* boxes, std::int64_t position) const {
    const float* first = boxes + position * boxes_.strides[boxes_.rank() - 2];
    const std::int64_t step = boxes_.strides.back();
    return {first[0], first[step], first[2 * step], first[3 * step]};
  }

  /// A heap, because few of the boxes are looked at if k is small.
  void choose(const float* boxes, const float* scores, Chosen chosen,
              const Arguments& arguments) const {
    const float threshold = *as<const float>(arguments.operands[2]);
    const auto score = [&](std::int64_t at) { return scores[at * scores_.strides.back()]; };
    const auto comes_later = [&](std::int64_t a, std::int64_t b) {
      return score(a) < score(b) || (score(a) == score(b) && a > b);
    };
    auto* heap = as<std::int64_t>(arguments.scratch + heap_offset_);
    auto* kept = as<Box>(arguments.scratch + kept_offset_);
    std::int64_t* end = heap;
    for (std::int64_t at = 0; at < scores_.shape.back(); ++at) {
      if (!std::isnan(score(at))) *end++ = at;
    }
    std::make_heap(heap, end, comes_later);
    while (end != heap && !chosen.is_full()) {
      std::pop_heap(heap, end--, comes_later);
      const Box box = box_at(boxes, *end);
      const auto hides_it = [&](const Box& other) {
        return selection::overlaps(other, box, threshold, std::multiplies());
      };
      if (std::any_of(kept, kept + chosen.count(), hides_it)) continue;
      kept[chosen.count()] = box;
      chosen.add(*end);
    }
    chosen.pad();
  }

  View boxes_, scores_, result_, box_rows_, score_rows_, result_rows_;
  std::size_t heap_offset_, kept_offset_;
};

}  // namespace

KernelPointer make_selection(const Instruction& instruction) {
  if (instruction.opcode == op::nonzero) return std::make_unique<Nonzero>(instruction);
  return std::make_unique<Suppression>(instruction);
}

}  // namespace braid::cpu
