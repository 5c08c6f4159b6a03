#pragma once

#include <braid/cuda/compiler.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/passes/target.h>

#include <map>
#include <mutex>
#include <set>

namespace braid::testing {

/// A GPU, by default an H100, that is not there: it compiles Braid's own kernels, and has no
/// libraries.
class OfflineJitContext final : public cuda::JitContext, public passes::Target {
 public:
  explicit OfflineJitContext(const cuda::Card& card = {}) : card_(card) {}

  [[nodiscard]] const cuda::Card& card() const override { return card_; }

  std::shared_ptr<const cuda::Function> load(const std::string& source, const std::string& /*name*/,
                                             const cuda::LaunchShape& shape) override {
    sources.insert(source);
    shapes[source] = shape;
    return nullptr;
  }

  void with_streams(const std::function<void(std::span<cuda::StreamContext>)>& /*use*/) override {}

  [[nodiscard]] bool is_gpu() const override { return true; }

  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override {
    return cuda::runs_compound(card_, instruction, options);
  }

  [[nodiscard]] bool takes_layout(const Instruction& product) const override {
    OfflineJitContext spare(card_);
    return cuda::takes_layout({spare, product, options});
  }

  cuda::KernelPointer lower(const Instruction& instruction) {
    const cuda::Lowering lowering{*this, instruction, options};
    return cuda::build_first(cuda::candidates_for(lowering));
  }

  scheduler::KernelOptions options;
  std::set<std::string> sources;
  std::map<std::string, cuda::LaunchShape> shapes;  ///< The latest of each source.

 private:
  cuda::Card card_;
};

}  // namespace braid::testing
