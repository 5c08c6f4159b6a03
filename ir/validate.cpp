#include <braid/ir/flag_set.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/limits.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/control.h>
#include <braid/ir/program.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <set>
#include <utility>
#include <vector>

namespace braid {
namespace {

/// Which elements of a tensor hold a value. Only those written in parts that do not follow one
/// another from the start need a flag for each.
class Written {
 public:
  explicit Written(const Tensor& tensor)
      : size_(element_count(tensor.type.shape)),
        count_(tensor.role == Role::Temporary || tensor.role == Role::Output ? 0 : size_) {}

  [[nodiscard]] bool complete() const { return count_ == size_; }

  /// Whether all of `view` is written.
  [[nodiscard]] bool has_all(const View& view) {
    if (complete() || view.size() == 0) return true;
    if (flags_.empty()) return last_offset(view) < count_;
    const View region = footprint(view);
    require_few(region.size());
    flag_each_element();
    bool has_all = true;
    for_each_run(region, [&](std::int64_t offset, std::int64_t length) {
      has_all = has_all && flags_.has_all(offset, length);
    });
    return has_all;
  }

  /// Gives whether all of `view`, which names no element twice, was unwritten.
  bool add(const View& view) {
    const std::int64_t before = count_;
    if (complete() || view.size() == size_) {
      count_ = size_;
    } else if (flags_.empty() && view.offset == count_ && is_dense(view)) {
      require_few(size_);
      count_ += view.size();
    } else {
      require_few(size_);
      View region = footprint(view);
      if (is_another_band(region)) {
        if (bands_.empty()) flags_ = flags_for(region.strides[0]);
        count_ += region.shape[0] * flags_.set(region.offset, region.shape[1]);
        bands_.push_back(std::move(region));
      } else {
        flag_each_element();
        count_ += set(region);
      }
    }
    if (complete()) flags_ = {};
    return count_ - before == view.size();
  }

 private:
  static void require_few(std::int64_t elements) {
    BRAID_REQUIRE(elements <= limits::most_elements_in_parts,
                  "a tensor that is written in parts, or a view of one, has over 2^34 elements");
  }

  static FlagSet flags_for(std::int64_t count) {
    if (!limits::fits_in_memory(count / 8)) throw std::bad_alloc();
    return FlagSet(count);
  }

  /// A band is the same columns of every row. Slices of a product are often bands, and while all
  /// parts are, one row's flags serve for them all.
  [[nodiscard]] bool is_another_band(const View& region) const {
    if (region.rank() != 2 || region.strides[1] != 1) return false;
    const std::int64_t row = region.strides[0];
    return region.shape[0] * row == size_ && region.offset + region.shape[1] <= row &&
           (bands_.empty() ? count_ == 0 && flags_.empty() : bands_[0].strides[0] == row);
  }

  void flag_each_element() {
    if (!flags_.empty() && bands_.empty()) return;
    flags_ = flags_for(size_);
    if (bands_.empty()) flags_.set(0, count_);
    for (const View& band : std::exchange(bands_, {})) set(band);
  }

  std::int64_t set(const View& region) {
    std::int64_t added = 0;
    for_each_run(region, [&](std::int64_t offset, std::int64_t length) {
      added += flags_.set(offset, length);
    });
    return added;
  }

  std::int64_t size_;
  std::int64_t count_;
  std::vector<View> bands_;

  /// For each column if there are `bands_`, and otherwise for each element. While it is empty, the
  /// first `count_` elements are written.
  FlagSet flags_;
};

void check_tensor(const Tensor& tensor) {
  static_cast<void>(tensor.type.bytes());
  if (tensor.role == Role::Constant || tensor.role == Role::State) {
    BRAID_REQUIRE(tensor.value.type() == tensor.type, "it is {}, but its value is {}",
                  to_string(tensor.type), to_string(tensor.value.type()));
    BRAID_REQUIRE(tensor.is_mutable == (tensor.role == Role::State),
                  "state is always mutable, and a constant never");
  }
  BRAID_REQUIRE(!tensor.on_host || tensor.role == Role::Temporary,
                "only a temporary can be on the host");
}

void check_interface(const Program& program) {
  std::set<std::pair<Role, std::string_view>> names;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    const Tensor& tensor = program.tensors[id];
    if (tensor.role == Role::Constant || tensor.role == Role::Temporary) continue;
    BRAID_REQUIRE(names.emplace(tensor.role, tensor.name).second, "two {} tensors are named '{}'",
                  to_string(tensor.role), tensor.name);
    if (tensor.role == Role::Input) inputs.push_back(id);
    if (tensor.role == Role::Output) outputs.push_back(id);
  }
  const auto sorted = [](std::vector<TensorId> ids) {
    std::ranges::sort(ids);
    return ids;
  };
  BRAID_REQUIRE(inputs == sorted(program.inputs) && outputs == sorted(program.outputs),
                "the program must list each input and output tensor once");
}

void check_view(const Program& program, const View& view) {
  BRAID_REQUIRE(view.tensor < program.tensors.size(), "there is no tensor {}", view.tensor);
  const TensorType& type = program.tensors[view.tensor].type;
  BRAID_REQUIRE(view.dtype == type.dtype && view.strides.size() == view.shape.size(),
                "a view of {} needs the tensor's type and a stride for each axis",
                describe_tensor(program, view.tensor));
  // Strides are multiplied even where they lead nowhere: in an empty view, or on an axis of 1.
  constexpr double widest_span = 0x1p56;
  double span = std::abs(static_cast<double>(view.offset));
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    span += std::max(static_cast<double>(view.shape[axis]), 1.0) *
            std::abs(static_cast<double>(view.strides[axis]));
  }
  BRAID_REQUIRE(span <= widest_span, "a view reaches outside {}",
                describe_tensor(program, view.tensor));
  if (view.size() == 0) return;
  // Exact for any view that fits, and free of overflow for any that does not.
  auto first = static_cast<double>(view.offset);
  double last = first;
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    const double reach =
        static_cast<double>(view.shape[axis] - 1) * static_cast<double>(view.strides[axis]);
    (reach < 0 ? first : last) += reach;
  }
  BRAID_REQUIRE(first >= 0 && last < static_cast<double>(element_count(type.shape)),
                "a view reaches outside {}", describe_tensor(program, view.tensor));
}

void check_instruction(const Program& program, InstructionId id, std::vector<Written>& written) {
  const Instruction& instruction = program.instructions[id];
  const bool is_host_task = family_of(instruction) == Family::HostTask;
  BRAID_REQUIRE((is_host_task || !instruction.host_task) &&
                    (instruction.opcode == op::device_task || !instruction.device_task),
                "only a task has a function");
  for (const InstructionId earlier : instruction.after) {
    BRAID_REQUIRE(earlier < id, "it cannot come after instruction {}, which is not earlier",
                  earlier);
  }
  for_each_operand(instruction, [&](const View& view) {
    check_view(program, view);
    BRAID_REQUIRE(!is_host_task || (program.tensors[view.tensor].on_host && is_contiguous(view)),
                  "a host task's operands must be contiguous and on the host");
  });
  check_operands(instruction);
  if (!instruction.bodies.empty()) {
    BRAID_REQUIRE(family_of(instruction) == Family::Control, "only a branch or a loop has a body");
    validate_bodies(program, instruction);
  }

  for (const View& input : instruction.inputs) {
    BRAID_REQUIRE(written[input.tensor].has_all(input),
                  "it reads elements of {} that nothing has written",
                  describe_tensor(program, input.tensor));
  }
  for (const View& output : instruction.outputs) {
    const bool is_new = written[output.tensor].add(output);
    BRAID_REQUIRE(is_new || program.tensors[output.tensor].is_mutable,
                  "it overwrites {}, which is not mutable",
                  describe_tensor(program, output.tensor));
  }
}

}  // namespace

void validate(const Program& program) {
  std::vector<Written> written;
  written.reserve(program.tensors.size());
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    try {
      check_tensor(program.tensors[id]);
    } catch (const InputError& error) {
      fail("{}: {}", describe_tensor(program, id), error.what());
    }
    written.emplace_back(program.tensors[id]);
  }
  check_interface(program);
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    check_interrupt();
    try {
      check_instruction(program, id, written);
    } catch (const InputError& error) {
      fail("{}: {}", describe_instruction(program, id), error.what());
    }
  }
  for (const TensorId id : program.outputs) {
    BRAID_REQUIRE(written[id].complete(), "{} is an output, but not all of it is written",
                  describe_tensor(program, id));
  }
}

}  // namespace braid
