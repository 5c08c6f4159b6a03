#pragma once

#include <braid/cuda/compiler.h>
#include <braid/cuda/lowering.h>
#include <braid/cuda/runtime/context.h>

#include <map>
#include <mutex>
#include <optional>

namespace braid::cuda {

/// Lowering on a real GPU. Each kernel is compiled once, and stays loaded while a plan uses it.
class GpuWorkshop final : public Workshop {
 public:
  explicit GpuWorkshop(const Context& context);

  [[nodiscard]] const Card& card() const override { return card_; }
  [[nodiscard]] const Compiler& compiler() const { return compiler_; }
  std::shared_ptr<const Function> load(const std::string& source, const std::string& name) override;
  void with_lanes(const std::function<void(std::span<Lane>)>& use) override;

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
  std::mutex lane_mutex_;
  std::vector<Lane> lanes_;
};

}  // namespace braid::cuda
