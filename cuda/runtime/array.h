#pragma once

#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/stream.h>

#include <cuda_runtime_api.h>

#include <cstddef>

namespace braid::cuda {

/// A two-dimensional image in the GPU's own layout, which kernels reach through a texture or a
/// surface. It must outlive those, and they must outlive the kernels.
class Array {
 public:
  /// The sizes count elements.
  Array(std::size_t width, std::size_t height, const cudaChannelFormatDesc& format);

  [[nodiscard]] cudaArray_t get() const { return handle_.get(); }
  [[nodiscard]] std::size_t bytes() const { return row_bytes_ * height_; }

  /// Copy the whole image from or to `bytes()` of dense rows, on the host or the device.
  void copy_from(const void* rows, StreamView stream) const;
  void copy_to(void* rows, StreamView stream) const;

 private:
  std::size_t row_bytes_;
  std::size_t height_;
  Owner<cudaArray_t, cudaFreeArray> handle_;
};

using Texture = NumberOwner<cudaTextureObject_t, cudaDestroyTextureObject>;
using Surface = NumberOwner<cudaSurfaceObject_t, cudaDestroySurfaceObject>;

/// For filtered reads. By default: the nearest element, in coordinates that count elements.
[[nodiscard]] Texture create_texture(const Array& array, const cudaTextureDesc& sampling = {});

/// For exact reads and writes.
[[nodiscard]] Surface create_surface(const Array& array);

}  // namespace braid::cuda
