#include <braid/cuda/runtime/stream_pool.h>
#include <braid/ir/require.h>

namespace braid::cuda {

StreamPool::StreamPool(std::size_t streams_per_priority) {
  BRAID_REQUIRE(streams_per_priority > 0, "a pool needs at least one stream for each priority");
  using Priority = Stream::Priority;
  for (const Priority priority : {Priority::Low, Priority::Normal, Priority::High}) {
    std::vector<Stream>& streams = ring_of(priority).streams;
    while (streams.size() < streams_per_priority) streams.emplace_back(priority);
  }
}

StreamView StreamPool::next(Stream::Priority priority) {
  Ring& ring = ring_of(priority);
  return ring.streams[ring.turn.fetch_add(1, std::memory_order_relaxed) % ring.streams.size()];
}

}  // namespace braid::cuda
