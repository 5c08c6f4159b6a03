#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/view.h>

#include <vector>

namespace braid::cpu {
namespace {

/// Copies inputs to parts of the output, in order.
class Assembly final : public Kernel {
 public:
  explicit Assembly(View output) : output_(std::move(output)) {}

  void add(std::size_t input, const View& from, const View& part) {
    if (part.size() == 0) return;
    const auto element_bytes = static_cast<std::int64_t>(size_of(part.dtype));
    parts_.push_back({input, (part.offset - output_.offset) * element_bytes, Copy(from, part)});
  }

  void run(const Arguments& arguments) const override {
    for (const Part& part : parts_) {
      part.copy(arguments.operands[part.input], arguments.operands.back() + part.offset);
    }
  }

 private:
  struct Part {
    std::size_t input;
    std::int64_t offset;
    Copy copy;
  };

  View output_;
  std::vector<Part> parts_;
};

}  // namespace

KernelPointer make_concat(const Instruction& instruction) {
  auto kernel = std::make_unique<Assembly>(instruction.outputs[0]);
  const std::vector<View> parts = concat_parts(instruction);
  for (std::size_t i = 0; i < parts.size(); ++i) kernel->add(i, instruction.inputs[i], parts[i]);
  return kernel;
}

KernelPointer make_pad(const Instruction& instruction) {
  const View& output = instruction.outputs[0];
  auto kernel = std::make_unique<Assembly>(output);
  kernel->add(1, broadcast(instruction.inputs[1], output.shape), output);
  kernel->add(0, instruction.inputs[0], padded_part(instruction));
  return kernel;
}

}  // namespace braid::cpu
