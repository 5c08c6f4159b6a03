#pragma once

// cuDNN's graph API, whose objects are all "descriptors".

#include <braid/cuda/kernel.h>

#include <cudnn_graph.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace braid::cuda {

[[nodiscard]] bool is_dnn_available();

/// Copies share one descriptor, which keeps alive those that it refers to.
class DnnDescriptor {
 public:
  explicit DnnDescriptor(cudnnBackendDescriptorType_t type);

  template <class Value>
  DnnDescriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     const Value& value) {
    return set_many(name, type, 1, &value);
  }

  DnnDescriptor& set_many(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                          std::size_t count, const void* values);
  DnnDescriptor& set(cudnnBackendAttributeName_t name, std::span<const std::int64_t> numbers);
  DnnDescriptor& set(cudnnBackendAttributeName_t name, const std::vector<DnnDescriptor>& others);

  /// False if cuDNN does not support what has been set.
  [[nodiscard]] bool try_finalize();
  DnnDescriptor& finalize();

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
                                                           std::size_t most) const;

  /// For an execution plan.
  void execute(StreamContext& stream_context, const DnnDescriptor& addresses) const;

 private:
  struct Shared;

  std::size_t get_into(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       std::size_t most, void* values) const;
  [[nodiscard]] static std::vector<cudnnBackendDescriptor_t> handles_of(
      const std::vector<DnnDescriptor>& descriptors);

  std::shared_ptr<Shared> shared_;
};

}  // namespace braid::cuda
