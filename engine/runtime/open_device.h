#pragma once

#include <braid/scheduler/device/device.h>

#include <memory>
#include <string_view>

namespace braid {

/// For a name that Options::device allows. Throws InputError if there is no such device.
[[nodiscard]] std::shared_ptr<scheduler::Device> open_device(std::string_view name);

}  // namespace braid
