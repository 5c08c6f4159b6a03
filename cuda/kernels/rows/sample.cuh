// Needs: splits, vector_width, Logits (Rows), Settings, Key and Tokens, and what row_groups.cuh
// needs for a group that is a block.
//
// The `splits` blocks of a cluster share out the searches of a row, and each does all the rest.
// The least logit that is kept comes from a radix select. Probabilities are summed as integers
// there, so the order of the atomics changes nothing.

#include <braid/cuda/kernels/common/inbox.cuh>
#include <braid/cuda/kernels/rows/row_groups.cuh>
#include <braid/ir/operators/sample.h>

namespace sampling = braid::sampling;

/// Bits that compare as `arg_max` compares the values.
inline uint32 rank_of(float value) {
  const uint32 bits = __float_as_uint(value == 0 ? 0.0F : value);
  return is_nan(value) ? ~0U : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

struct alignas(16) Entry {
  int64 token;
  uint32 rank;
  float logit;
};

inline Entry better(Entry a, Entry b) {
  return a.rank > b.rank || (a.rank == b.rank && a.token < b.token) ? a : b;
}

using EntryInbox = Inbox<splits, 1, Entry>;

struct Row {
  const Operands& operands;
  Group group{operands, Index(blockIdx.x / splits)};

  /// Calls `visit(logit, token)` for this thread's tokens, in order, if `Blocks` share the row.
  template <int Blocks = 1, class Visit>
  void for_each(Visit visit) const {
    const Index shift = Logits::shift(operands, group.row);
#pragma unroll 4
    for (Index first = Index(blockIdx.x % Blocks * group_size + group.member) * vector_width;
         first < Logits::size(operands); first += Blocks * group_size * vector_width) {
      const auto pack = Logits::load<vector_width>(operands, first, shift);
#pragma unroll
      for (int i = 0; i < vector_width; ++i) visit(convert<float>(pack.elements[i]), first + i);
    }
  }

  /// The first token with the highest `score(logit, token)`. An inbox serves one call.
  template <class Score>
  Entry best(EntryInbox& inbox, Score score) const {
    Entry entry{};
    for_each<splits>([&](float logit, Index token) {
      const uint32 rank = rank_of(score(logit, token));
      if (rank > entry.rank) entry = {token, rank, logit};
    });
    entry = group.all_reduce(entry, better);
    if constexpr (splits > 1) {
      if (threadIdx.x < splits) inbox.send(blockIdx.x % splits, threadIdx.x, 0, entry);
      for (const auto& of_block : inbox.receive()) entry = better(entry, of_block[0]);
    }
    return entry;
  }

  /// The highest rank, not under `least`, at and above which `weight(logit)` adds up to `wanted`.
  template <class Weight>
  uint32 select(uint32 least, uint32 wanted, Weight weight) const {
    constexpr int digit_bits = 11, bins = 1 << digit_bits;
    constexpr int significant_bits = sizeof(Logits::Element) == 2 ? 22 : 32;
    static_assert(bins == 2 * group_size);
    __shared__ uint32 histogram[bins], chosen_digit, still_wanted;

    uint32 found = 0, found_mask = 0;
    for (int known = 0; known < significant_bits; known += digit_bits) {
      const int shift = max(32 - known - digit_bits, 0);
      const int upper = bins - 1 - 2 * group.member;  // Threads take two bins, from the top down.
      histogram[upper] = histogram[upper - 1] = 0;
      __syncthreads();
      // If rounding leaves the weights short, the lowest bin is chosen.
      if (group.member == 0) chosen_digit = 0, still_wanted = ~0U;
      for_each([&](float logit, Index) {
        const uint32 rank = rank_of(logit);
        if (rank < least || (rank & found_mask) != found) return;
        if (const uint32 amount = weight(logit))
          atomicAdd(&histogram[rank >> shift & bins - 1], amount);
      });
      __syncthreads();

      const uint32 first = histogram[upper], both = first + histogram[upper - 1];
      const uint32 above = sum_before(both);
      if (above < wanted && wanted <= above + both) {
        const bool is_first = wanted <= above + first;
        chosen_digit = is_first ? upper : upper - 1;
        still_wanted = wanted - above - (is_first ? 0 : first);
      }
      __syncthreads();
      found |= chosen_digit << shift;
      found_mask |= uint32(bins - 1) << shift;
      wanted = still_wanted;
    }
    return max(found, least);
  }

  /// The sum of the values of the threads before this one.
  uint32 sum_before(uint32 value) const {
    uint32 through = value;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const uint32 earlier = __shfl_up_sync(~0U, through, distance);
      if (group.member % 32 >= distance) through += earlier;
    }
    uint32 before = through - value;
    group.exchange<32>(__shfl_sync(~0U, through, 31), [&](int warp, uint32 total) {
      if (warp < group.member / 32) before += total;
    });
    return before;
  }
};

BRAID_KERNEL sample(const __grid_constant__ Operands operands) {
  __shared__ EntryInbox inboxes[2];
  for (int i = 0; i < 2 && splits > 1; ++i) {
    inboxes[i].open();
    inboxes[i].await_open();
  }
  const Row row{operands};
  await_turn();
  const float temperature = Settings::get<float>(operands, sampling::temperature);
  const float k = Settings::get<float>(operands, sampling::top_k);
  const float p = Settings::get<float>(operands, sampling::top_p);
  const sampling::Noise noise(Key::get<int64>(operands, 0), Key::get<int64>(operands, 1),
                              row.group.row);

  Entry winner = row.best(inboxes[0], [](float logit, Index) { return logit; });
  const float largest = winner.logit;
  if (temperature > 0 && isfinite(largest)) {
    const auto scaled = [&](float logit) { return (logit - largest) / temperature; };
    uint32 least = rank_of(-infinity<float>()) + 1;
    if (k >= 1 && k < Logits::size(operands))
      least = row.select(least, uint32(k), [](float) { return 1U; });
    if (p < 1) {
      float mass = 0;
      row.for_each([&](float logit, Index) {
        if (rank_of(logit) >= least) mass += __expf(scaled(logit));
      });
      constexpr float whole = 0x1p31F;
      const float unit = whole / row.group.all_reduce(mass, [](float a, float b) { return a + b; });
      least = row.select(least, uint32(fmaxf(p * whole, 1)), [&](float logit) {
        return __float2uint_rn(__expf(scaled(logit)) * unit);
      });
    }
    winner = row.best(inboxes[1], [&](float logit, Index token) {
      return rank_of(logit) >= least ? scaled(logit) + noise(token) : -infinity<float>();
    });
  }
  if (blockIdx.x % splits == 0 && threadIdx.x == 0)
    Tokens::set(operands, winner.token, row.group.row);
}
