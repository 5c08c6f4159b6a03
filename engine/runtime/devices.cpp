#include <braid/cpu/device.h>
#include <braid/engine/devices.h>
#include <braid/engine/runtime/open_device.h>
#include <braid/engine/settings/names.h>
#include <braid/ir/require.h>

#ifdef BRAID_WITH_CUDA
#include <braid/cuda/device.h>
#endif

#include <charconv>
#include <optional>

namespace braid {
namespace {

#ifdef BRAID_WITH_CUDA
using cuda::describe_gpus;
using cuda::open_gpu;
#else
std::vector<std::string> describe_gpus() { fail<RunError>("this build of Braid has no CUDA"); }
std::shared_ptr<scheduler::Device> open_gpu(int /*index*/) { return nullptr; }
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

std::optional<std::size_t> parse_gpu_index(std::string_view name) {
  if (name == "cuda") return 0;
  if (!name.starts_with("cuda:")) return std::nullopt;
  std::size_t index = 0;
  const auto parsed = std::from_chars(name.begin() + 5, name.end(), index);
  if (parsed.ec != std::errc() || parsed.ptr != name.end()) return std::nullopt;
  return index;
}

}  // namespace

DeviceSurvey survey_devices() {
  DeviceSurvey survey = survey_gpus();
  survey.devices.push_back({"cpu", cpu::make_device()->info().description});
  return survey;
}

std::shared_ptr<scheduler::Device> open_device(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower == "cpu") return cpu::make_device();
  const std::optional<std::size_t> index = lower == "auto" ? 0 : parse_gpu_index(lower);
  BRAID_REQUIRE(index, "the device must be auto, cpu, cuda or cuda:N, not '{}'", name);

  const DeviceSurvey gpus = survey_gpus();
  if (gpus.devices.empty() && lower == "auto") return cpu::make_device();
  BRAID_REQUIRE(!gpus.devices.empty(), "cannot use the device {}: {}", name, gpus.why_no_gpu);
  BRAID_REQUIRE(*index < gpus.devices.size(), "there is no device {}; the last GPU is {}", name,
                gpus.devices.back().name);
  return open_gpu(static_cast<int>(*index));
}

}  // namespace braid
