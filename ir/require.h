#pragma once

#include <braid/ir/error.h>

#include <fmt/core.h>

#include <utility>

namespace braid {

template <class ErrorType = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw ErrorType(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace braid

/// Throws InputError unless `condition` holds. A macro, so that the message costs nothing
/// otherwise.
#define BRAID_REQUIRE(condition, ...)             \
  do {                                            \
    if (!(condition)) ::braid::fail(__VA_ARGS__); \
  } while (false)
