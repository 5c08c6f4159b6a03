#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/scalar_loops.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/indexing.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

namespace braid::cpu {
namespace {

template <class T>
std::int64_t read_index(const std::byte* address) {
  T index = *reinterpret_cast<const T*>(address);
  // The largest values must not wrap, and count from the end.
  if constexpr (std::is_same_v<T, std::uint64_t>) index = std::min<T>(index, INT64_MAX);
  return convert<std::int64_t>(index);
}

std::int64_t last_stride(const View& view) {
  return view.strides.empty() ? 0 : view.strides.back();
}

/// Pairs the elements of a `plain` view, which has the shape of the indices, with the elements of
/// an `indexed` one that they choose. A pair is a whole run wherever the indices stay the same.
class Pairs {
 public:
  /// `indexed` has the axes of `plain` and then one for each index. The indices are the inputs from
  /// `first_index` on. With `in_order`, the last axis of `plain` is walked from first to last.
  Pairs(const Instruction& instruction, std::size_t first_index, const View& indexed,
        const View& plain, bool in_order)
      : first_index_(first_index), counts_from_end_(attribute(instruction, attr::from_end)) {
    const Axes shared = all_axes(plain.rank());
    chosen_ = in_bytes(select_axes(indexed, other_axes(shared, indexed.rank())));
    views_.assign(instruction.inputs.begin() + first_index, instruction.inputs.end());

    Axes run_axes = shared;
    std::erase_if(run_axes, [&](std::int64_t axis) {
      const auto moves = [&](const View& index) { return index.strides[axis] != 0; };
      return std::ranges::any_of(views_, moves) || (in_order && axis == shared.back());
    });
    views_.insert(views_.end(), {indexed, plain});
    indexed_run_ = select_axes(indexed, run_axes);
    plain_run_ = select_axes(plain, run_axes);
    for (View& view : views_)
      view = in_bytes(select_axes(view, other_axes(run_axes, plain.rank())));
    coalesce(views_);
    count_ = plain.size() == 0 ? 0 : views_[0].size();
  }

  [[nodiscard]] const View& indexed_run() const { return indexed_run_; }
  [[nodiscard]] const View& plain_run() const { return plain_run_; }

  /// Calls `visit(bytes into indexed, bytes into plain)` for each pair. An index out of range is
  /// reported, and read as 0.
  template <class Visit>
  void for_each(const Arguments& arguments, Visit visit) const {
    constexpr std::int64_t most = 128;
    const View& indexed = views_.end()[-2];
    const View& plain = views_.back();
    const std::int64_t line = plain.shape.empty() ? 1 : plain.shape.back();
    const std::int64_t indexed_step = last_stride(indexed), plain_step = last_stride(plain);
    std::array<std::int64_t, most> chosen;
    for (std::int64_t first = 0, count = 0; first < count_; first += count) {
      count = std::min(most, line - first % line);
      std::fill_n(chosen.begin(), count, offset_of(indexed, first));
      for (std::size_t k = 0; k < chosen_.shape.size(); ++k)
        add_indices(arguments, k, first, std::span(chosen).first(count));
      const std::int64_t start = offset_of(plain, first);
      for (std::int64_t i = 0; i < count; ++i)
        visit(chosen[i] + i * indexed_step, start + i * plain_step);
    }
  }

 private:
  /// Moves `offsets` by input `k` of the indices, from element `first` on within one line.
  void add_indices(const Arguments& arguments, std::size_t k, std::int64_t first,
                   std::span<std::int64_t> offsets) const {
    const std::int64_t size = chosen_.shape[k], stride = chosen_.strides[k];
    const std::int64_t least = counts_from_end_ ? -size : 0, step = last_stride(views_[k]);
    const std::byte* indices = arguments.operands[first_index_ + k] + offset_of(views_[k], first);
    with_element_type(views_[k].dtype, [&]<class T>(T) {
      for (std::int64_t i = 0; i < std::ssize(offsets); ++i) {
        const std::int64_t index = read_index<T>(indices + i * step);
        if (index >= least && index < size) {
          offsets[i] += (index < 0 ? index + size : index) * stride;
        } else if (arguments.fault->raised == 0) {
          *arguments.fault = {1, index};
        }
      }
    });
  }

  std::size_t first_index_;
  bool counts_from_end_;
  View chosen_;              ///< The axes that indices choose along.
  std::vector<View> views_;  ///< Where runs start: in each index, in `indexed` and in `plain`.
  View indexed_run_, plain_run_;
  std::int64_t count_;
};

class Gather final : public Kernel {
 public:
  explicit Gather(const Instruction& instruction)
      : pairs_(instruction, 1, instruction.inputs[0], instruction.outputs[0], false),
        copy_run_(pairs_.indexed_run(), pairs_.plain_run()) {
    checks_indices = true;
    const View &from = pairs_.indexed_run(), &to = pairs_.plain_run();
    if (from.dtype == to.dtype && is_contiguous(from) && is_contiguous(to))
      run_bytes_ = to.type().bytes();
  }

  void run(const Arguments& arguments) const override {
    if (run_bytes_ == 4) return copy_runs(arguments, copy_bytes<4>);
    if (run_bytes_ == 8) return copy_runs(arguments, copy_bytes<8>);
    copy_runs(arguments, copy_run_);
  }

 private:
  /// So short a run takes a Copy longer to start than to move.
  template <std::size_t count>
  static constexpr auto copy_bytes =
      [](const std::byte* from, std::byte* to) { std::memcpy(to, from, count); };

  template <class CopyRun>
  void copy_runs(const Arguments& arguments, const CopyRun& copy) const {
    const std::byte* const data = arguments.operands[0];
    std::byte* const result = arguments.operands.back();
    pairs_.for_each(arguments,
                    [&](std::int64_t from, std::int64_t to) { copy(data + from, result + to); });
  }

  Pairs pairs_;
  Copy copy_run_;
  std::size_t run_bytes_ = 0;  ///< If runs are dense on both sides.
};

/// A scatter's output, with an axis for the updates along which it does not move.
View scatter_target(const Instruction& instruction) {
  const View& updates = instruction.inputs[1];
  View target = instruction.outputs[0];
  target.shape.insert(target.shape.begin() + updates.rank() - 1, updates.shape.back());
  target.strides.insert(target.strides.begin() + updates.rank() - 1, 0);
  return target;
}

class Scatter final : public Kernel {
 public:
  explicit Scatter(const Instruction& instruction)
      : copy_data_(instruction.inputs[0], instruction.outputs[0]),
        pairs_(instruction, 2, scatter_target(instruction), instruction.inputs[1], true),
        arithmetic_(arithmetic_type(instruction.inputs[0].dtype, instruction.inputs[1].dtype)),
        targets_(pairs_.indexed_run(), arithmetic_),
        updates_(pairs_.plain_run(), arithmetic_),
        run_length_(pairs_.plain_run().size()),
        old_values_(reserve(block, arithmetic_)),
        new_values_(reserve(block, arithmetic_)) {
    checks_indices = true;
    if (const auto reduction = reduction_of(instruction))
      combine_ = find_scalar_loop(*reduction, arithmetic_);
  }

  void run(const Arguments& arguments) const override {
    std::byte* const output = arguments.operands.back();
    std::byte* const old_values = arguments.scratch + old_values_;
    std::byte* const new_values = arguments.scratch + new_values_;
    if (arguments.operands[0] != output) copy_data_(arguments.operands[0], output);
    pairs_.for_each(arguments, [&](std::int64_t to, std::int64_t from) {
      for (std::int64_t first = 0; first < run_length_; first += block) {
        const std::int64_t count = std::min(block, run_length_ - first);
        updates_.load(arguments.operands[1] + from, first, count, new_values);
        if (combine_ != nullptr) {
          targets_.load(output + to, first, count, old_values);
          combine_(old_values, new_values, new_values, new_values, count);
        }
        targets_.store(output + to, first, count, new_values);
      }
    });
  }

 private:
  static constexpr std::int64_t block = 256;

  Copy copy_data_;
  Pairs pairs_;
  DType arithmetic_;
  Sequence targets_, updates_;
  std::int64_t run_length_;
  std::size_t old_values_, new_values_;
  ScalarLoop combine_ = nullptr;
};

}  // namespace

KernelPointer make_gather(const Instruction& instruction) {
  return std::make_unique<Gather>(instruction);
}

KernelPointer make_scatter(const Instruction& instruction) {
  return std::make_unique<Scatter>(instruction);
}

}  // namespace braid::cpu
