#pragma once

#include <string>
#include <vector>

namespace braid {

struct DeviceListing {
  std::string name;  ///< For Options::device: "cpu", "cuda:0".
  std::string description;
};

struct DeviceSurvey {
  std::vector<DeviceListing> devices;  ///< The first is the one that "auto" picks.
  std::string why_no_gpu;              ///< Empty if there is one.
};

[[nodiscard]] DeviceSurvey survey_devices();

}  // namespace braid
