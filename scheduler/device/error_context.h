#pragma once

#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>

#include <exception>

namespace braid::scheduler {

/// Makes a call to a device. If it fails, the error starts with what `describe` says it was for.
/// `describe` is called only on a failure, so that a steady run allocates nothing.
template <class Describe, class Call>
auto with_error_context(const Describe& describe, const Call& call) {
  try {
    return call();
  } catch (const Interrupted&) {
    throw;
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", describe(), error.what());
  } catch (const std::exception& error) {
    fail<RunError>("{}: {}", describe(), error.what());
  }
}

}  // namespace braid::scheduler
