#pragma once

#include <braid/ir/require.h>

namespace braid::onnx_import {

/// Calls `action`. An InputError from it keeps its type and gains "`where()`: " in front.
template <class Where, class Action>
auto in_context(const Where& where, const Action& action) {
  try {
    return action();
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", where(), error.what());
  } catch (const InputError& error) {
    fail("{}: {}", where(), error.what());
  }
}

}  // namespace braid::onnx_import
