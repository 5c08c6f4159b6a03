#pragma once

// The little of MPI that Braid needs, on a communicator of its own. The library is opened by
// `start`, so a program runs without it until mpirun starts that program.

#include <braid/ir/array.h>

#include <chrono>
#include <cstddef>
#include <span>

namespace braid::mpi {

using Seconds = std::chrono::duration<double>;

struct Place {
  int rank = 0;
  int count = 1;
  int rank_on_machine = 0;
};

/// Safe to call again. Throws InputError if this build has no MPI.
[[nodiscard]] Place start();

// One thread at a time may call these. They throw RunError if the other ranks do not answer within
// `timeout`, and so does every call after that.
void sum(const Array& own, const Array& total, Seconds timeout);  ///< float32 or float64.
void broadcast(std::span<std::byte> bytes, Seconds timeout);      ///< From rank 0.

}  // namespace braid::mpi
