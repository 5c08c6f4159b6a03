// The part of pipelined_product.cuh that asks for the factors. An object stands at one step.

class MatrixBoxes {
 public:
  MatrixBoxes(const PipelinedProblem& /*problem*/, int first_row, int step)
      : first_row_(first_row), term_(step * step_depth) {}

  void advance() { term_ += step_depth; }

  void start_left(uint32 address, const TensorMap& map, Barrier& barrier) const {
    start_box(address, map, term_, first_row_, barrier);
  }

  void start_right(uint32 address, const TensorMap& map, int row, Barrier& barrier) const {
    start_box(address, map, term_, row, barrier);
  }

  void prefetch_right(const TensorMap& map, int row) const { prefetch_box(map, term_, row); }

 private:
  int first_row_, term_;
};

/// Each step lies within one tap, so the last of a tap may end in zeros. The weights are images
/// too, with one window each.
class WindowBoxes {
 public:
  WindowBoxes(const PipelinedProblem& problem, int first_row, int step)
      : problem_(problem), corner_{.image = first_row} {
    terms_.channel = take_digit(step, problem.tap_steps) * step_depth;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const auto& axis = problem.axes[i];
      corner_.place[i] = take_digit(corner_.image, axis.output) * axis.stride - axis.before;
      terms_.tap[i] = take_digit(step, axis.window);
    }
    if (step > 0) terms_.channel = past_the_end;
  }

  void advance() {
    terms_.channel += step_depth;
    if (terms_.channel != problem_.tap_steps.value * step_depth) return;
    terms_.channel = 0;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (++terms_.tap[i] < problem_.axes[i].window.value) return;
      terms_.tap[i] = 0;
    }
    terms_.channel = past_the_end;
  }

  void start_left(uint32 address, const TensorMap& map, Barrier& barrier) const {
    WindowTerms dilated = terms_;
#pragma unroll
    for (int i = 0; i < 3; ++i) dilated.tap[i] *= problem_.axes[i].dilation;
    start_windows(address, map, corner_, dilated, barrier);
  }

  void start_right(uint32 address, const TensorMap& map, int row, Barrier& barrier) const {
    start_windows(address, map, {.image = row}, terms_, barrier);
  }

  void prefetch_right(const TensorMap& map, int row) const {
    prefetch_windows(map, {.image = row}, terms_);
  }

 private:
  /// The last split can have steps after the last tap. At this channel they find zeros.
  static constexpr int past_the_end = 1 << 30;

  static int take_digit(int& number, const braid::cuda::Divisor& base) {
    const int whole = number;
    number = base.divide(whole);
    return whole - number * base.value;
  }

  const PipelinedProblem& problem_;
  WindowCorner corner_;
  WindowTerms terms_;
};
