#include <braid/cuda/tracing/nvtx_ranges.h>

#if __has_include(<nvtx3/nvToolsExt.h>)

#include <fmt/core.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

namespace braid::cuda {
namespace {

class NvtxRanges final : public scheduler::LaunchObserver {
 public:
  explicit NvtxRanges(const Program& program) {
    labels_.reserve(program.instructions.size());
    for (const Instruction& instruction : program.instructions) {
      labels_.push_back(fmt::format("#{} {}{}{}", labels_.size(), to_string(instruction.opcode),
                                    instruction.name.empty() ? "" : " ", instruction.name));
    }
  }

  void begin(scheduler::Launched what) override {
    nvtxRangePushA(what ? labels_[*what].c_str() : "braid graph");
  }

  void end(scheduler::Launched /*what*/) noexcept override { nvtxRangePop(); }

 private:
  std::vector<std::string> labels_;
};

}  // namespace

std::shared_ptr<scheduler::LaunchObserver> nvtx_ranges(const Program& program) {
  if (std::getenv("NVTX_INJECTION64_PATH") == nullptr) return nullptr;
  return std::make_shared<NvtxRanges>(program);
}

}  // namespace braid::cuda

#else

std::shared_ptr<braid::scheduler::LaunchObserver> braid::cuda::nvtx_ranges(
    const Program& /*program*/) {
  return nullptr;
}

#endif
