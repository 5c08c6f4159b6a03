#include <braid/cuda/runtime/array.h>
#include <braid/cuda/runtime/check.h>
#include <braid/ir/require.h>

namespace braid::cuda {
namespace {

cudaResourceDesc resource_of(const Array& array) {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeArray;
  resource.res.array.array = array.get();
  return resource;
}

}  // namespace

Array::Array(std::size_t width, std::size_t height, const cudaChannelFormatDesc& format)
    : row_bytes_(width * (format.x + format.y + format.z + format.w) / 8), height_(height) {
  BRAID_REQUIRE(width > 0 && height > 0, "an array of {} by {} would be empty", width, height);
  handle_.reset(result_of(fmt::format("allocate an array of {} by {}", width, height),
                          cudaMallocArray, &format, width, height, cudaArraySurfaceLoadStore));
}

void Array::copy_from(const void* rows, StreamView stream) const {
  check(cudaMemcpy2DToArrayAsync(get(), 0, 0, rows, row_bytes_, row_bytes_, height_,
                                 cudaMemcpyDefault, stream.get()),
        "copy to an array");
}

void Array::copy_to(void* rows, StreamView stream) const {
  check(cudaMemcpy2DFromArrayAsync(rows, row_bytes_, get(), 0, 0, row_bytes_, height_,
                                   cudaMemcpyDefault, stream.get()),
        "copy from an array");
}

Texture create_texture(const Array& array, const cudaTextureDesc& sampling) {
  const cudaResourceDesc resource = resource_of(array);
  return Texture(
      result_of("create a texture", cudaCreateTextureObject, &resource, &sampling, nullptr));
}

Surface create_surface(const Array& array) {
  const cudaResourceDesc resource = resource_of(array);
  return Surface(result_of("create a surface", cudaCreateSurfaceObject, &resource));
}

}  // namespace braid::cuda
