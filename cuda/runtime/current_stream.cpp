#include <braid/cuda/runtime/current_stream.h>

namespace braid::cuda {
namespace {

thread_local cudaStream_t current = nullptr;

}  // namespace

StreamView current_stream() { return StreamView(current); }

StreamGuard::StreamGuard(StreamView stream) : previous_(current) { current = stream.get(); }

StreamGuard::~StreamGuard() { current = previous_.get(); }

}  // namespace braid::cuda
