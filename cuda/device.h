#pragma once

#include <braid/scheduler/device/device.h>

#include <memory>
#include <string>
#include <vector>

namespace braid::cuda {

/// One line for each GPU. Throws RunError, with the reason, if Braid can use none.
[[nodiscard]] std::vector<std::string> describe_gpus();

/// The same object each time, so that plans share loaded kernels.
[[nodiscard]] std::shared_ptr<scheduler::Device> open_gpu(int index);

}  // namespace braid::cuda
