#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace braid::cuda {

/// A GPU's primary context, which the runtime API and other libraries in the process share.
class Context {
 public:
  explicit Context(int device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] int attribute(cudaDeviceAttr attribute) const;

  /// Makes the context current on this thread, and then puts back the device that was.
  /// cudaSetDevice could not: going back to "device 0" would start that GPU up.
  class [[nodiscard]] Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool has_pushed_ = false;
  };

 private:
  int device_;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace braid::cuda
