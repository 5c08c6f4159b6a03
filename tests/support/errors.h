#pragma once

#include <braid/ir/error.h>

#include <gmock/gmock.h>

#include <string>

namespace braid::testing {

/// Matches a callable that throws `ErrorType` with every one of `parts` in its message.
template <class ErrorType = InputError, class... Parts>
auto fails_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<ErrorType>(
      ::testing::AllOf(::testing::HasSubstr(std::string(parts))...));
}

}  // namespace braid::testing
