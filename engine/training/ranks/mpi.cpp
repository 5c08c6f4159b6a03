#include <braid/engine/training/ranks/mpi.h>
#include <braid/ir/require.h>

#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <thread>

namespace braid::mpi {
namespace {

void* symbol(const char* name) {
  static void* const library = [] {
    // Global, because MPI's plug-ins look for its symbols there.
    for (const char* file : {BRAID_MPI_LIBRARY, BRAID_MPI_FOLDER "/" BRAID_MPI_LIBRARY}) {
      if (void* handle = dlopen(file, RTLD_LAZY | RTLD_GLOBAL)) return handle;
    }
    fail<RunError>("{}; install the MPI that Braid was built with", dlerror());
  }();
  // Not from `library`: a program that links MPI itself has its own copies of the handles.
  void* address = library != nullptr ? dlsym(RTLD_DEFAULT, name) : nullptr;
  if (address == nullptr) fail<RunError>("{} has no {}", BRAID_MPI_LIBRARY, name);
  return address;
}

// Open MPI's handles are addresses in its library. Those of MPICH and its kin are plain numbers.
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) static_cast<type>(symbol(#global))

#define BRAID_MPI(name, ...)                                                         \
  check(#name, [] {                                                                  \
    static const auto function = reinterpret_cast<decltype(&(name))>(symbol(#name)); \
    return function;                                                                 \
  }()(__VA_ARGS__))

void check(const char* call, int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  reinterpret_cast<decltype(&MPI_Error_string)>(symbol("MPI_Error_string"))(status, text.data(),
                                                                            &length);
  fail<RunError>("{} failed: {}", call, text.data());
}

struct World {
  MPI_Comm communicator{};
  Place place;
  bool is_lost = false;  ///< A request is still open, so MPI must not be called again.
};

/// Finalising waits for all ranks. One that fails leaves without it, and mpirun ends the others.
void finalise_on_success(int status, void* world) {
  if (status == 0 && !static_cast<World*>(world)->is_lost)
    reinterpret_cast<decltype(&MPI_Finalize)>(symbol("MPI_Finalize"))();
}

void initialise(World& world) {
  int is_initialised = 0;
  int threading = MPI_THREAD_SINGLE;
  BRAID_MPI(MPI_Initialized, &is_initialised);
  if (is_initialised != 0) {
    BRAID_MPI(MPI_Query_thread, &threading);
  } else {
    BRAID_MPI(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
    on_exit(finalise_on_success, &world);
  }
  if (threading < MPI_THREAD_SERIALIZED)
    fail<RunError>("MPI must be started with at least MPI_THREAD_SERIALIZED");

  BRAID_MPI(MPI_Comm_dup, MPI_COMM_WORLD, &world.communicator);
  BRAID_MPI(MPI_Comm_set_errhandler, world.communicator, MPI_ERRORS_RETURN);
  BRAID_MPI(MPI_Comm_rank, world.communicator, &world.place.rank);
  BRAID_MPI(MPI_Comm_size, world.communicator, &world.place.count);
  MPI_Comm machine{};
  BRAID_MPI(MPI_Comm_split_type, world.communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
            &machine);
  BRAID_MPI(MPI_Comm_rank, machine, &world.place.rank_on_machine);
  BRAID_MPI(MPI_Comm_free, &machine);
}

World& world() {
  static World the_world;
  [[maybe_unused]] static const bool is_started = (initialise(the_world), true);
  if (the_world.is_lost) fail<RunError>("the ranks have lost touch with each other");
  return the_world;
}

/// Polls, because a blocking call has no time limit and would keep a core from the other streams.
void await(World& world, MPI_Request& request, Seconds timeout) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds patience(20);
  constexpr std::chrono::microseconds nap(50);
  world.is_lost = true;
  const Clock::time_point start = Clock::now();
  while (true) {
    int is_done = 0;
    BRAID_MPI(MPI_Test, &request, &is_done, MPI_STATUS_IGNORE);
    if (is_done != 0) break;
    const Clock::duration waited = Clock::now() - start;
    if (waited > timeout) {
      fail<RunError>("rank {} waited {} s for the other ranks; one has died or is stuck",
                     world.place.rank, timeout.count());
    }
    if (waited < patience) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(nap);
    }
  }
  world.is_lost = false;
}

}  // namespace

Place start() { return world().place; }

void sum(const Array& own, const Array& total, Seconds timeout) {
  static const std::array<MPI_Datatype, 2> elements = {MPI_FLOAT, MPI_DOUBLE};
  static const std::array<MPI_Op, 1> addition = {MPI_SUM};
  World& ranks = world();
  for (std::int64_t done = 0; done < own.size(); done += INT_MAX) {
    const std::size_t offset = done * size_of(own.dtype());
    MPI_Request request{};
    BRAID_MPI(MPI_Iallreduce, own.bytes().data() + offset, total.bytes().data() + offset,
              static_cast<int>(std::min<std::int64_t>(own.size() - done, INT_MAX)),
              elements[own.dtype() == DType::Float64 ? 1 : 0], addition[0], ranks.communicator,
              &request);
    await(ranks, request, timeout);
  }
}

void broadcast(std::span<std::byte> bytes, Seconds timeout) {
  World& ranks = world();
  MPI_Request request{};
  BRAID_MPI(MPI_Ibcast, bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0,
            ranks.communicator, &request);
  await(ranks, request, timeout);
}

}  // namespace braid::mpi
