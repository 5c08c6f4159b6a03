#pragma once

/// One axis of a pool or a convolution. `step` is the input's stride along it.
template <class InputSize, class OutputSize, class Step>
struct WindowAxis {
  Index window, stride, dilation, before, after;
  InputSize input;
  OutputSize output;
  Step step;

  /// The inputs that so many neighbouring outputs span.
  constexpr Index reach(Index outputs) const {
    return (outputs - 1) * stride + (window - 1) * dilation + 1;
  }
};
