#include <braid/cuda/kernels/libraries/dnn_descriptor.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid::cuda {
namespace {

const SharedLibrary& dnn_library() {
  static const SharedLibrary library(fmt::format("libcudnn.so.{}", CUDNN_MAJOR));
  return library;
}

#define BRAID_DNN(name) BRAID_SYMBOL(dnn_library(), name)

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail<RunError>("cuDNN failed: {}", BRAID_DNN(cudnnGetErrorString)(status));
}

cudnnStatus_t destroy_descriptor(void* descriptor) {
  return BRAID_DNN(cudnnBackendDestroyDescriptor)(
      static_cast<cudnnBackendDescriptor_t>(descriptor));
}

}  // namespace

bool is_dnn_available() { return dnn_library().is_available(); }

std::string dnn_version() {
  return is_dnn_available() ? std::to_string(BRAID_DNN(cudnnGetVersion)()) : "";
}

cudnnHandle_t dnn_handle_of(StreamContext& stream_context) {
  return stream_context.handle<cudnnHandle_t>(
      StreamContext::Library::Dnn, [](const Stream& stream) {
        cudnnHandle_t handle = nullptr;
        check(BRAID_DNN(cudnnCreate)(&handle));
        std::shared_ptr<void> owner(handle, BRAID_DNN(cudnnDestroy));
        check(BRAID_DNN(cudnnSetStream)(handle, stream.get()));
        return owner;
      });
}

struct DnnDescriptor::Shared {
  std::vector<DnnDescriptor> referents;
  Owner<cudnnBackendDescriptor_t, destroy_descriptor> handle;
};

DnnDescriptor::DnnDescriptor(cudnnBackendDescriptorType_t type)
    : shared_(std::make_shared<Shared>()) {
  cudnnBackendDescriptor_t handle = nullptr;
  check(BRAID_DNN(cudnnBackendCreateDescriptor)(type, &handle));
  shared_->handle.reset(handle);
}

DnnDescriptor& DnnDescriptor::set_many(cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::size_t count,
                                       const void* values) {
  check(BRAID_DNN(cudnnBackendSetAttribute)(shared_->handle.get(), name, type,
                                            static_cast<std::int64_t>(count), values));
  return *this;
}

DnnDescriptor& DnnDescriptor::set(cudnnBackendAttributeName_t name,
                                  std::span<const std::int64_t> numbers) {
  return set_many(name, CUDNN_TYPE_INT64, numbers.size(), numbers.data());
}

DnnDescriptor& DnnDescriptor::set(cudnnBackendAttributeName_t name,
                                  const std::vector<DnnDescriptor>& others) {
  shared_->referents.insert(shared_->referents.end(), others.begin(), others.end());
  return set_many(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, others.size(), handles_of(others).data());
}

bool DnnDescriptor::try_finalize() {
  return BRAID_DNN(cudnnBackendFinalize)(shared_->handle.get()) == CUDNN_STATUS_SUCCESS;
}

DnnDescriptor& DnnDescriptor::finalize() {
  check(BRAID_DNN(cudnnBackendFinalize)(shared_->handle.get()));
  return *this;
}

std::vector<DnnDescriptor> DnnDescriptor::get_descriptors(cudnnBackendAttributeName_t name,
                                                          cudnnBackendDescriptorType_t type,
                                                          std::size_t most) const {
  std::vector<DnnDescriptor> descriptors;
  while (descriptors.size() < most) descriptors.emplace_back(type).shared_->referents = {*this};
  const std::size_t count =
      get_into(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles_of(descriptors).data());
  descriptors.erase(descriptors.begin() + static_cast<std::ptrdiff_t>(count), descriptors.end());
  return descriptors;
}

void DnnDescriptor::execute(StreamContext& stream_context, const DnnDescriptor& addresses) const {
  check(BRAID_DNN(cudnnBackendExecute)(dnn_handle_of(stream_context), shared_->handle.get(),
                                       addresses.shared_->handle.get()));
}

std::size_t DnnDescriptor::get_into(cudnnBackendAttributeName_t name,
                                    cudnnBackendAttributeType_t type, std::size_t most,
                                    void* values) const {
  std::int64_t count = 0;
  check(BRAID_DNN(cudnnBackendGetAttribute)(shared_->handle.get(), name, type,
                                            static_cast<std::int64_t>(most), &count, values));
  return std::min<std::size_t>(count, most);
}

std::vector<cudnnBackendDescriptor_t> DnnDescriptor::handles_of(
    const std::vector<DnnDescriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> handles(descriptors.size());
  std::ranges::transform(descriptors, handles.begin(),
                         [](const DnnDescriptor& one) { return one.shared_->handle.get(); });
  return handles;
}

}  // namespace braid::cuda
