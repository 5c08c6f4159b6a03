#pragma once

// cuDNN's graph API, whose objects are all "descriptors".

#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/ir/require.h>

#include <cudnn_graph.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace braid::cuda {

inline const SharedLibrary& dnn_library() {
  static const SharedLibrary library(fmt::format("libcudnn.so.{}", CUDNN_MAJOR));
  return library;
}

#define BRAID_DNN(name) BRAID_SYMBOL(dnn_library(), name)

inline void check_dnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail<RunError>("cuDNN failed: {}", BRAID_DNN(cudnnGetErrorString)(status));
}

/// Copies share one descriptor, which keeps alive those that it refers to.
class DnnDescriptor {
 public:
  explicit DnnDescriptor(cudnnBackendDescriptorType_t type) : shared_(std::make_shared<Shared>()) {
    cudnnBackendDescriptor_t handle = nullptr;
    check_dnn(BRAID_DNN(cudnnBackendCreateDescriptor)(type, &handle));
    shared_->handle.reset(handle);
  }

  template <class Value>
  DnnDescriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     const Value& value) {
    return set_many(name, type, 1, &value);
  }

  DnnDescriptor& set_many(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                          std::size_t count, const void* values) {
    check_dnn(BRAID_DNN(cudnnBackendSetAttribute)(shared_->handle.get(), name, type,
                                                  static_cast<std::int64_t>(count), values));
    return *this;
  }

  DnnDescriptor& set(cudnnBackendAttributeName_t name, std::span<const std::int64_t> numbers) {
    return set_many(name, CUDNN_TYPE_INT64, numbers.size(), numbers.data());
  }

  DnnDescriptor& set(cudnnBackendAttributeName_t name, const std::vector<DnnDescriptor>& others) {
    shared_->referents.insert(shared_->referents.end(), others.begin(), others.end());
    return set_many(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, others.size(), handles_of(others).data());
  }

  /// False if cuDNN does not support what has been set.
  [[nodiscard]] bool try_finalize() {
    return BRAID_DNN(cudnnBackendFinalize)(shared_->handle.get()) == CUDNN_STATUS_SUCCESS;
  }

  DnnDescriptor& finalize() {
    check_dnn(BRAID_DNN(cudnnBackendFinalize)(shared_->handle.get()));
    return *this;
  }

  /// Up to `most` values.
  template <class Value>
  [[nodiscard]] std::vector<Value> get(cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::size_t most) const {
    std::vector<Value> values(most);
    values.resize(get_into(name, type, most, values.data()));
    return values;
  }

  [[nodiscard]] std::vector<DnnDescriptor> get_descriptors(cudnnBackendAttributeName_t name,
                                                           cudnnBackendDescriptorType_t type,
                                                           std::size_t most) const {
    std::vector<DnnDescriptor> descriptors;
    while (descriptors.size() < most) descriptors.emplace_back(type).shared_->referents = {*this};
    const std::size_t count =
        get_into(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles_of(descriptors).data());
    descriptors.erase(descriptors.begin() + static_cast<std::ptrdiff_t>(count), descriptors.end());
    return descriptors;
  }

  /// For an execution plan.
  void execute(cudnnHandle_t handle, const DnnDescriptor& addresses) const {
    check_dnn(BRAID_DNN(cudnnBackendExecute)(handle, shared_->handle.get(),
                                             addresses.shared_->handle.get()));
  }

 private:
  static cudnnStatus_t destroy_descriptor(void* descriptor) {
    return BRAID_DNN(cudnnBackendDestroyDescriptor)(
        static_cast<cudnnBackendDescriptor_t>(descriptor));
  }

  struct Shared {
    std::vector<DnnDescriptor> referents;
    Owner<cudnnBackendDescriptor_t, destroy_descriptor> handle;
  };

  std::size_t get_into(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       std::size_t most, void* values) const {
    std::int64_t count = 0;
    check_dnn(BRAID_DNN(cudnnBackendGetAttribute)(shared_->handle.get(), name, type,
                                                  static_cast<std::int64_t>(most), &count, values));
    return std::min<std::size_t>(count, most);
  }

  [[nodiscard]] static std::vector<cudnnBackendDescriptor_t> handles_of(
      const std::vector<DnnDescriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> handles(descriptors.size());
    std::ranges::transform(descriptors, handles.begin(),
                           [](const DnnDescriptor& one) { return one.shared_->handle.get(); });
    return handles;
  }

  std::shared_ptr<Shared> shared_;
};

}  // namespace braid::cuda
