// The end of tiled_product.cuh: adds up the slices and blocks of a tile, four columns (a quad) at a
// time, and stores the result. Each block of a cluster finishes an equal share of the quads.

using Quad = Pack<float, 4>;

/// Adds `count` quads that lie `stride` bytes apart.
inline Quad add_quads(const char* first, int count, int stride) {
  Quad total = *reinterpret_cast<const Quad*>(first);
#pragma unroll 4
  for (int i = 1; i < count; ++i) {
    const Quad other = *reinterpret_cast<const Quad*>(first + i * stride);
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) total.lane[lane] += other.lane[lane];
  }
  return total;
}

class Epilogue {
 public:
  Epilogue(const Operands& operands, const TiledProblem& problem, int first_row, int first_column,
           int split)
      : operands_(operands),
        problem_(problem),
        first_row_(first_row),
        first_column_(first_column),
        split_(split),
        share_(quads >> problem.split_shift) {
#if __CUDA_ARCH__ >= 900
    // A block's memory can be written only once it has started.
    if (problem.split_shift > 0) asm volatile("barrier.cluster.arrive.relaxed;");
#endif
  }

  /// Called early, so that the first addends arrive while the product is computed.
  void start_loads(int first = threadIdx.x) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      for_each_piece(first + i * blockDim.x, [&](int piece, int row, int column) {
        if (problem_.has_bias) biases_[i][piece] = *address(2, problem_.bias, row, column);
        if (problem_.has_residual)
          residuals_[i][piece] = *address(3, problem_.residual, row, column);
      });
    }
  }

  void finish(char* shared) {
    char* const inbox = shared + problem_.slices * problem_.slice_bytes;
    if (problem_.split_shift > 0) send_to_owners(shared, inbox);
#pragma unroll 1
    for (int first = threadIdx.x; first < share_; first += batch * blockDim.x) {
      if (first != threadIdx.x) start_loads(first);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int own = first + i * blockDim.x;
        if (own >= share_) break;
        const Quad sums = problem_.split_shift > 0
                              ? add_quads(inbox + own * sizeof(Quad), 1 << problem_.split_shift,
                                          share_ * sizeof(Quad))
                              : add_slices(shared, own);
        for_each_piece(own, [&](int piece, int row, int column) {
          Piece result;
#pragma unroll
          for (int lane = 0; lane < result_lanes; ++lane) {
            const float sum = sums.lane[piece * result_lanes + lane] +
                              convert<float>(biases_[i][piece].lane[lane]) +
                              convert<float>(residuals_[i][piece].lane[lane]);
            result.lane[lane] = convert<Result>(problem_.has_relu ? apply_relu(sum)
                                                                  : convert<float>(activate(sum)));
          }
          *address(4, problem_.result, row, column) = result;
        });
      }
    }
  }

 private:
  using Piece = Pack<Result, result_lanes>;
  static constexpr int pieces = 4 / result_lanes;
  static constexpr int quads_per_row = tile_columns / 4;
  static constexpr int quads = tile_rows * quads_per_row;
  static constexpr int batch = quads / slice_threads < 4 ? quads / slice_threads : 4;

  /// Calls `visit(piece, row, column)` for the parts of this block's quad `own` that exist.
  template <class Visit>
  void for_each_piece(int own, Visit visit) const {
    const uint32 quad = split_ * share_ + own;
    const int row = first_row_ + quad / quads_per_row;
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      const int column = first_column_ + quad % quads_per_row * 4 + piece * result_lanes;
      if (own < share_ && row < problem_.rows && column < problem_.columns)
        visit(piece, row, column);
    }
  }

  Piece* address(int slot, TiledOperand operand, int row, int column) const {
    Result* first = static_cast<Result*>(operands_.at[slot]);
    __builtin_assume(__isGlobal(first));
    return reinterpret_cast<Piece*>(
        first + (int(blockIdx.y) * operand.batch_stride + row * operand.row_stride + column));
  }

  Quad add_slices(const char* shared, uint32 quad) const {
    const int offset = quad / quads_per_row * sums_pitch + quad % quads_per_row * 4;
    return add_quads(shared + offset * sizeof(float), problem_.slices, problem_.slice_bytes);
  }

  void send_to_owners(const char* shared, char* inbox) const {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.wait;" ::: "memory");
    for (uint32 quad = threadIdx.x; quad < quads; quad += blockDim.x) {
      const Quad sums = add_slices(shared, quad);
      const uint32 owner = (quad << problem_.split_shift) / quads;
      uint32 place =
          __cvta_generic_to_shared(inbox) + (quad + (split_ - owner) * share_) * sizeof(Quad);
      asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(place) : "r"(owner));
      asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(place),
                   "f"(sums.lane[0]), "f"(sums.lane[1]), "f"(sums.lane[2]), "f"(sums.lane[3])
                   : "memory");
    }
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
  }

  const Operands& operands_;
  const TiledProblem& problem_;
  int first_row_;
  int first_column_;
  int split_;
  int share_;
  Piece biases_[batch][pieces] = {};
  Piece residuals_[batch][pieces] = {};
};
