#include <braid/engine/devices.h>
#include <braid/engine/ranks.h>
#include <braid/engine/settings/names.h>
#include <braid/engine/training/ranks/mpi.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace braid {
namespace {

bool was_started_by_mpirun() {
  constexpr std::array marks = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"};
  return std::ranges::any_of(marks, [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

Ranks Ranks::join(Seconds timeout) {
  BRAID_REQUIRE(timeout.count() > 0, "the time to wait for other ranks must be above 0, not {}",
                timeout.count());
  Ranks ranks;
  ranks.timeout_ = timeout;
  if (!was_started_by_mpirun()) return ranks;
  const mpi::Place place = mpi::start();
  ranks.rank_ = place.rank;
  ranks.count_ = place.count;
  ranks.rank_on_machine_ = place.rank_on_machine;
  ranks.uses_mpi_ = true;
  return ranks;
}

std::string Ranks::own_device(std::string_view device) const {
  std::string name = lower_case(device);
  if (name != "auto" && name != "cuda") return name;
  const std::vector<DeviceListing> devices = survey_devices().devices;
  const std::size_t gpus = devices.size() - 1;
  if (gpus == 0) return name == "auto" ? "cpu" : name;
  // A launcher may have hidden all GPUs but this rank's own.
  return devices[rank_on_machine_ % gpus].name;
}

void Ranks::sum(std::span<double> values) const {
  if (!uses_mpi_) return;
  const TensorType type{DType::Float64, {std::ssize(values)}};
  const Array own(type);
  const Array total(type);
  std::ranges::copy(values, own.elements<double>().begin());
  mpi::sum(own, total, timeout_);
  std::ranges::copy(total.elements<double>(), values.begin());
}

}  // namespace braid
