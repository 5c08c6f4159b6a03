#pragma once

#include <braid/ir/require.h>

#include <new>

namespace braid {

/// Calls `action`. An InputError from it keeps its type and gains "`where()`: " in front.
template <class Where, class Action>
auto in_context(const Where& where, const Action& action) {
  try {
    return action();
  } catch (const DependsOnDataError& error) {
    fail<DependsOnDataError>("{}: {}", where(), error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", where(), error.what());
  } catch (const InputError& error) {
    fail("{}: {}", where(), error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: it is too large for this machine's memory", where());
  }
}

}  // namespace braid
