#include <braid/cuda/kernel.h>

#include <algorithm>

namespace braid::cuda {
namespace {

class Sequence final : public Kernel {
 public:
  explicit Sequence(std::vector<KernelPointer> parts) : parts_(std::move(parts)) {
    needs_warm_up = false;
    for (const KernelPointer& part : parts_) {
      needs_warm_up = needs_warm_up || part->needs_warm_up;
      name += (name.empty() ? "" : "+") + part->name;
      scratch_bytes = std::max(scratch_bytes, part->scratch_bytes);
      cost_us += part->cost_us;
      checks_indices = checks_indices || part->checks_indices;
    }
  }

  void launch(StreamContext& stream_context, const Arguments& arguments) const override {
    for (const KernelPointer& part : parts_) part->launch(stream_context, arguments);
  }

 private:
  std::vector<KernelPointer> parts_;
};

}  // namespace

KernelPointer in_sequence(std::vector<KernelPointer> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  return std::make_unique<Sequence>(std::move(parts));
}

KernelPointer in_sequence(KernelPointer first, KernelPointer second) {
  std::vector<KernelPointer> parts;
  parts.push_back(std::move(first));
  parts.push_back(std::move(second));
  return in_sequence(std::move(parts));
}

}  // namespace braid::cuda
