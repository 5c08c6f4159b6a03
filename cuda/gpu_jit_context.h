#pragma once

#include <braid/cuda/compiler.h>
#include <braid/cuda/lowering.h>
#include <braid/cuda/runtime/context.h>

#include <map>
#include <mutex>
#include <optional>

namespace braid::cuda {

/// The JitContext of a real GPU. Each kernel is compiled once, and stays loaded while a plan uses
/// it.
class GpuJitContext final : public JitContext {
 public:
  explicit GpuJitContext(const Context& context);

  [[nodiscard]] const Card& card() const override { return card_; }
  [[nodiscard]] const Compiler& compiler() const { return compiler_; }
  std::shared_ptr<const Function> load(const std::string& source, const std::string& name,
                                       const LaunchShape& shape) override;
  void with_streams(const std::function<void(std::span<StreamContext>)>& use) override;

 private:
  struct Loaded {
    std::mutex mutex;
    std::optional<Function> function;
  };

  const Context& context_;
  Card card_;
  Compiler compiler_;
  std::mutex table_mutex_;
  std::map<std::string, std::weak_ptr<Loaded>> table_;
  std::size_t sweep_at_ = 0;
  std::mutex streams_mutex_;
  std::vector<StreamContext> streams_;
};

}  // namespace braid::cuda
