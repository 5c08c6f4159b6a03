#include <braid/cpu/device.h>
#include <braid/engine/devices.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/settings/names.h>
#include <braid/ir/parse_number.h>
#include <braid/ir/require.h>

#ifdef BRAID_WITH_CUDA
#include <braid/cuda/device.h>
#include <braid/cuda/tracing/cupti_profiler.h>
#include <braid/cuda/tracing/nvtx_ranges.h>
#endif

#include <atomic>
#include <optional>

namespace braid {
namespace {

#ifdef BRAID_WITH_CUDA
using cuda::describe_gpus;
using cuda::nvtx_ranges;
using cuda::open_gpu;
using cuda::start_cupti_profiler;
#else
std::vector<std::string> describe_gpus() { fail<RunError>("this build of Braid has no CUDA"); }
std::shared_ptr<scheduler::Device> open_gpu(int /*index*/) { return nullptr; }
std::nullptr_t nvtx_ranges(const Program& /*program*/) { return nullptr; }
std::nullptr_t start_cupti_profiler() { return nullptr; }
#endif

DeviceSurvey survey_gpus() {
  DeviceSurvey survey;
  try {
    for (std::string& description : describe_gpus()) {
      survey.devices.push_back(
          {fmt::format("cuda:{}", survey.devices.size()), std::move(description)});
    }
  } catch (const Error& error) {
    survey.why_no_gpu = error.what();
  }
  return survey;
}

/// Set for good if "auto" could not open the GPU, as when that is full, or another process's alone.
std::atomic<const std::string*> why_auto_failed = nullptr;

bool can_open_first_gpu() {
  try {
    return open_gpu(0) != nullptr;
  } catch (const RunError& error) {
    why_auto_failed = new std::string(error.what());
    return false;
  }
}

std::optional<std::size_t> parse_gpu_index(std::string_view name) {
  if (name == "cuda") return 0;
  return name.starts_with("cuda:") ? parse_number<std::size_t>(name.substr(5)) : std::nullopt;
}

}  // namespace

DeviceSurvey survey_devices() {
  const std::string* failure = why_auto_failed;
  DeviceSurvey survey = failure == nullptr ? survey_gpus() : DeviceSurvey{.why_no_gpu = *failure};
  survey.devices.push_back({"cpu", cpu::make_device()->info().description});
  return survey;
}

std::shared_ptr<scheduler::Device> open_device(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower == "cpu") return cpu::make_device();
  const std::optional<std::size_t> index = lower == "auto" ? 0 : parse_gpu_index(lower);
  BRAID_REQUIRE(index, "the device must be auto, cpu, cuda or cuda:N, not '{}'", name);

  static const DeviceSurvey gpus = survey_gpus();  // It takes longer than a plan for a new size.
  if (lower == "auto") {
    static const bool uses_gpu = !gpus.devices.empty() && can_open_first_gpu();
    if (!uses_gpu) return cpu::make_device();
  }
  BRAID_REQUIRE(!gpus.devices.empty(), "cannot use the device {}: {}", name, gpus.why_no_gpu);
  BRAID_REQUIRE(*index < gpus.devices.size(), "there is no device {}; the last GPU is {}", name,
                gpus.devices.back().name);
  return open_gpu(static_cast<int>(*index));
}

std::shared_ptr<scheduler::LaunchObserver> ranges_for_attached_tool(const Program& program) {
  return nvtx_ranges(program);
}

std::unique_ptr<scheduler::Profiler> start_gpu_profiler() { return start_cupti_profiler(); }

}  // namespace braid
