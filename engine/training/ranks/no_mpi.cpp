#include <braid/engine/training/ranks/mpi.h>
#include <braid/ir/require.h>

namespace braid::mpi {
namespace {

[[noreturn]] void refuse() {
  fail<UnsupportedError>("this build of Braid has no MPI; install MPI's headers and build again");
}

}  // namespace

Place start() { refuse(); }
void sum(const Array& /*own*/, const Array& /*total*/, Seconds /*timeout*/) { refuse(); }
void broadcast(std::span<std::byte> /*bytes*/, Seconds /*timeout*/) { refuse(); }

}  // namespace braid::mpi
