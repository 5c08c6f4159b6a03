// A plan that was made for a GPU may have compound instructions for which the CPU has no kernel of
// its own. Each of those runs as the steps that it stands for.

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <optional>
#include <string>

namespace braid::cpu {
namespace {

class PlainTarget final : public passes::Target {
 public:
  [[nodiscard]] bool is_gpu() const override { return false; }
  [[nodiscard]] bool runs_compound(const Instruction& /*compound*/) const override { return false; }
  [[nodiscard]] bool takes_layout(const Instruction& /*product*/) const override { return false; }
};

/// The instruction alone, with a tensor for each operand, which is named by its position.
Program isolate(Instruction instruction) {
  Program program;
  const auto give_tensor = [&](View& view, Role role, std::vector<TensorId>& listed) {
    const TensorType type = {view.dtype, {last_offset(view) + 1}};
    listed.push_back(view.tensor = program.tensors.size());
    program.tensors.push_back({std::to_string(view.tensor), type, role});
  };
  for (View& input : instruction.inputs) give_tensor(input, Role::Input, program.inputs);
  for (View& output : instruction.outputs) give_tensor(output, Role::Output, program.outputs);
  instruction.after.clear();
  program.instructions.push_back(std::move(instruction));
  return program;
}

class Compound final : public Kernel {
 public:
  explicit Compound(const Instruction& whole)
      : program_(
            passes::expand_compound(passes::unwrap_elementwise(isolate(whole)), PlainTarget())) {
    name = "compound";
    const std::vector<View> operands = operands_of(whole);
    std::vector<Place> places;
    for (const Tensor& tensor : program_.tensors) places.push_back(place_of(tensor, operands));

    std::size_t most_scratch = 0;
    std::size_t most_operands = 0;
    for (const Instruction& instruction : program_.instructions) {
      const auto is_empty = [](const View& view) { return view.size() == 0; };
      if (std::ranges::all_of(instruction.outputs, is_empty)) continue;
      Step& step = steps_.emplace_back(Step{make_kernel(instruction)});
      for (const View& view : operands_of(instruction)) {
        step.operands.push_back(places[view.tensor]);
        step.operands.back().offset += view.offset * width_of(view.dtype);
      }
      cost_us += step.kernel->cost_us;
      most_scratch = std::max(most_scratch, step.kernel->scratch_bytes);
      most_operands = std::max(most_operands, step.operands.size());
    }
    pointers_ =
        reserve(static_cast<std::int64_t>(most_operands * sizeof(std::byte*)), DType::UInt8);
    steps_scratch_ = reserve(static_cast<std::int64_t>(most_scratch), DType::UInt8);
  }

  void run(const Arguments& arguments) const override {
    auto* pointers = reinterpret_cast<std::byte**>(arguments.scratch + pointers_);
    for (const Step& step : steps_) {
      for (std::size_t i = 0; i < step.operands.size(); ++i) {
        const Place& place = step.operands[i];
        std::byte* own = place.constant != nullptr ? place.constant : arguments.scratch;
        pointers[i] = (place.operand ? arguments.operands[*place.operand] : own) + place.offset;
      }
      step.kernel->run({std::span(pointers, step.operands.size()),
                        arguments.scratch + steps_scratch_, arguments.fault});
    }
  }

 private:
  /// In one of the whole's operands, in a constant, or else in scratch.
  struct Place {
    std::optional<std::size_t> operand;
    std::byte* constant = nullptr;
    std::int64_t offset = 0;
  };

  struct Step {
    KernelPointer kernel;
    std::vector<Place> operands;
  };

  Place place_of(const Tensor& tensor, const std::vector<View>& operands) {
    const TensorType& type = tensor.type;
    if (tensor.role == Role::Constant) return {.constant = tensor.value.bytes().data()};
    if (tensor.role == Role::Temporary)
      return {.offset = static_cast<std::int64_t>(reserve(element_count(type.shape), type.dtype))};
    const std::size_t operand = std::stoul(tensor.name);
    return {.operand = operand, .offset = -operands[operand].offset * width_of(type.dtype)};
  }

  Program program_;
  std::vector<Step> steps_;
  std::size_t pointers_ = 0;  ///< Where in scratch a step's operands are listed.
  std::size_t steps_scratch_ = 0;
};

}  // namespace

KernelPointer make_compound(const Instruction& instruction) {
  return std::make_unique<Compound>(instruction);
}

}  // namespace braid::cpu
