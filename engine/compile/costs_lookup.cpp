#include <braid/engine/compile/costs_lookup.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <iterator>
#include <map>

namespace braid {
namespace {

using scheduler::Cost;

/// A roofline for a typical device of the kind. Measured kernels supply the scale.
double nominal_us(const Instruction& instruction, bool is_host) {
  const Work work = work_of(instruction);
  if (is_host) return 0.2 + work.bytes / 2e4 + work.operations / 5e4;
  const bool is_half = !instruction.inputs.empty() && size_of(instruction.inputs[0].dtype) == 2;
  return 1.5 + std::max(work.bytes / 2e6, work.operations / (is_half ? 2e8 : 3e7));
}

/// Estimates a kernel from the measured one that is nearest in size, of its family if there is one.
class Estimator {
 public:
  explicit Estimator(bool is_host) : is_host_(is_host) {}

  void learn(const Instruction& instruction, Cost cost) {
    const double size = nominal_us(instruction, is_host_);
    all_[size] = by_family_[family_of(instruction)][size] = cost;
  }

  [[nodiscard]] Cost estimate(const Instruction& instruction) const {
    const double size = nominal_us(instruction, is_host_);
    const auto family = by_family_.find(family_of(instruction));
    const BySize& known = family == by_family_.end() ? all_ : family->second;
    if (known.empty()) return Cost{size, 1}.rounded();

    auto nearest = known.lower_bound(size);
    if (nearest == known.end() ||
        (nearest != known.begin() && size / std::prev(nearest)->first < nearest->first / size)) {
      --nearest;
    }
    const double ratio = size / nearest->first;
    const Cost& cost = nearest->second;
    // A CPU kernel fills one thread, whatever its size.
    const double share = is_host_ ? cost.share : std::min(1.0, cost.share * ratio);
    return Cost{cost.us * ratio, share}.rounded();
  }

 private:
  using BySize = std::map<double, Cost>;

  bool is_host_;
  BySize all_;
  std::map<Family, BySize> by_family_;
};

}  // namespace

std::string_view without_attributes(std::string_view signature) {
  const std::size_t equals = signature.find('=');
  return equals == signature.npos ? signature : signature.substr(0, signature.rfind(' ', equals));
}

CostsLookup::CostsLookup(const SavedProgram& saved, const Program& program) {
  struct Occurrences {
    std::vector<const SavedKernel*> kernels;
    std::size_t used = 0;
  };
  std::map<std::string_view, Occurrences> by_signature;
  std::map<std::string_view, const SavedKernel*> by_operands;
  for (const SavedKernel& kernel : saved.kernels) {
    by_signature[kernel.signature].kernels.push_back(&kernel);
    by_operands[without_attributes(kernel.signature)] = &kernel;
  }

  for (const Instruction& instruction : program.instructions) {
    check_interrupt();
    const std::string signature = signature_of(instruction);
    const SavedKernel*& kernel = kernels_.emplace_back();
    std::string& choice = choices_.emplace_back();
    if (const auto same = by_signature.find(signature); same != by_signature.end()) {
      auto& [kernels, used] = same->second;
      ++(used < kernels.size() ? found_ : alike_);
      kernel = kernels[std::min(used++, kernels.size() - 1)];
      choice = kernel->choice;
    } else if (const auto like = by_operands.find(without_attributes(signature));
               like != by_operands.end()) {
      ++alike_;
      kernel = like->second;
    }
  }
}

std::vector<Cost> CostsLookup::costs(const scheduler::LoweredPlan& plan,
                                     const scheduler::DeviceInfo& device) const {
  const std::vector<Instruction>& instructions = plan.program.instructions;
  const auto is_ours = [&](InstructionId id) {
    return plan.kernels[id] && !is_opaque(instructions[id]);
  };
  std::vector<Cost> costs = plan.costs;
  Estimator estimator(device.is_host);
  for (InstructionId id = 0; id < costs.size(); ++id) {
    if (kernels_[id] == nullptr) continue;
    costs[id] = kernels_[id]->cost;
    if (is_ours(id)) estimator.learn(instructions[id], costs[id]);
  }
  if (plan.device->info().description == device.description) return costs;  // It knows best.
  for (InstructionId id = 0; id < costs.size(); ++id) {
    if (kernels_[id] == nullptr && is_ours(id)) costs[id] = estimator.estimate(instructions[id]);
  }
  return costs;
}

}  // namespace braid
