// The part of pipelined_product.cuh that turns sums into results. They go out through shared
// memory, so that each store is of 16 bytes, and a warp's stores of whole lines.

class Epilogue {
 public:
  /// Reads the bias, but nothing else.
  Epilogue(const Operands& operands, const PipelinedProblem& problem, const Place& place,
           Shared& shared)
      : operands_(operands), problem_(problem), place_(place), shared_(shared) {
#pragma unroll
    for (int turn = 0; turn < bias_turns; ++turn) {
      const int own = turn * consumers + threadIdx.x;
      const int column = place.own_column() + own % own_columns;
      const int half = own < own_columns ? problem.gate_row : problem.gated_row;
      if (problem.has_bias && own < bias_count && column < problem.columns)
        biases_[turn] = at<Bias, Bias>(operands, bias_slot, half + column);
    }
  }

  void load_residual() {
    if constexpr (has_residual && loads_early) {
#pragma unroll
      for (int pair = 0; pair < 2 * own_eights; ++pair) residuals_[pair] = read_residual(pair);
    }
  }

  void finish(Sums& sums) {
    if constexpr (splits > 1) send(sums);
#pragma unroll
    for (int turn = 0; turn < bias_turns; ++turn) {
      const int own = turn * consumers + threadIdx.x;
      if (own < bias_count) (&shared_.biases[0][0])[own] = convert<float>(biases_[turn]);
    }
    sync_readers();  // All have left the stages, too.
    if constexpr (splits > 1) shared_.inbox.receive();
    const Scales scales = settle_norm(sums, operands_, problem_, place_, shared_);

    const uint32 lane = threadIdx.x % 32;
    char* const rows = shared_.ring + threadIdx.x / 32 * 16 * pitch;
#pragma unroll
    for (int eight = 0; eight < own_eights; eight += 2) {
      uint32 words[4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Quad results = results_of(sums, scales, eight + i);
        words[2 * i] = to_halves<Element>(results.elements[0], results.elements[1]);
        words[2 * i + 1] = to_halves<Element>(results.elements[2], results.elements[3]);
      }
      store_blocks(words,
                   __cvta_generic_to_shared(rows) + lane % 16 * pitch + (eight + lane / 16) * 16);
    }
    __syncwarp();
#pragma unroll
    for (int turn = 0; turn < own_eights / 2; ++turn) {
      const int down = (turn * 32 + lane) / own_eights;
      const int eight = (turn * 32 + lane) % own_eights;
      const int row = place_.warp_row() + down;
      const int column = place_.own_column() + 8 * eight;
      const Quad piece = *reinterpret_cast<const Quad*>(rows + down * pitch + 16 * eight);
      if (row < problem_.rows && column < problem_.columns)
        at<Quad>(operands_, result_slot, row * problem_.result_stride + column) = piece;
    }
  }

 private:
  using Scales = Pack<float, 2>;

  static constexpr int bias_count = (has_gate ? 2 : 1) * own_columns;
  static constexpr int bias_turns = (bias_count + consumers - 1) / consumers;
  static constexpr int pitch = 2 * own_columns + 16;  // So that rows do not share banks.

  uint32 read_residual(int pair) const {
    const int row = min(place_.row(pair % 2), problem_.rows - 1);
    const int column = place_.own_column() + pair / 2 * 8 + threadIdx.x % 4 * 2;
    if (column >= problem_.columns) return 0;
    return at<uint32>(operands_, residual_slot, row * problem_.residual_stride + column);
  }

  static Quad quad_of(const Sums& sums, int eight) {
    const float* const four = sums[eight / (panel_columns / 8)][eight % (panel_columns / 8)];
    return {four[0], four[1], four[2], four[3]};
  }

  void send(const Sums& sums) const {
    shared_.inbox.await_open();
#pragma unroll
    for (int eight = 0; eight < tile_columns / 8; ++eight) {
      shared_.inbox.send(place_.split, eight / own_eights,
                         eight % own_eights * consumers + threadIdx.x, quad_of(sums, eight));
    }
  }

  Quad add_splits(int eight) const {
    Quad total = shared_.inbox.from(0)[eight * consumers + threadIdx.x];
#pragma unroll
    for (int from = 1; from < splits; ++from) {
      const Quad other = shared_.inbox.from(from)[eight * consumers + threadIdx.x];
#pragma unroll
      for (int i = 0; i < 4; ++i) total.elements[i] += other.elements[i];
    }
    return total;
  }

  /// With the bias. A gate's other half follows the first.
  Quad total_of(const Sums& sums, Scales scales, int eight) const {
    Quad total = splits > 1 ? add_splits(eight) : quad_of(sums, eight);
    const auto bias =
        reinterpret_cast<Pack<float, 2>*>(shared_.biases)[4 * eight + threadIdx.x % 4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      total.elements[i] = fmaf(total.elements[i], scales.elements[i / 2], bias.elements[i % 2]);
    return total;
  }

  Quad results_of(const Sums& sums, Scales scales, int eight) const {
    Quad results = total_of(sums, scales, eight);
    const Quad gated = has_gate ? total_of(sums, scales, own_eights + eight) : Quad{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float& value = results.elements[i];
      if constexpr (has_residual) {
        const int pair = 2 * eight + i / 2;
        value += from_halves<Element>(loads_early ? residuals_[pair] : read_residual(pair))
                     .elements[i % 2];
      }
      value = convert<float>(activate(value));
      if constexpr (has_floor) value = quick_maximum(value, problem_.floor);
      if constexpr (has_gate) value *= gated.elements[i];
    }
    return results;
  }

  const Operands& operands_;
  const PipelinedProblem& problem_;
  const Place& place_;
  Shared& shared_;
  Bias biases_[bias_turns] = {};
  uint32 residuals_[has_residual ? 2 * own_eights : 1] = {};
};
