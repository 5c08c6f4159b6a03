#pragma once

#include <braid/ir/builder.h>

#include <memory>
#include <utility>
#include <vector>

namespace braid::onnx_import {

/// A list of tensors whose copies share their storage, because each node that reads a sequence or
/// appends to it makes one. A copy sees only as much of the storage as there was when it was made.
class Sequence {
 public:
  Sequence(std::vector<Value> values = {})  // NOLINT(google-explicit-constructor)
      : size_(values.size()), storage_(std::make_shared<std::vector<Value>>(std::move(values))) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const Value* begin() const { return storage_->data(); }
  [[nodiscard]] const Value* end() const { return begin() + size_; }
  [[nodiscard]] Value operator[](std::size_t index) const { return (*storage_)[index]; }
  [[nodiscard]] std::vector<Value> values() const { return {begin(), end()}; }

  void push_back(Value value) {
    if (size_ < storage_->size()) *this = values();  // Another copy has appended already.
    storage_->push_back(std::move(value));
    ++size_;
  }

 private:
  std::size_t size_;
  std::shared_ptr<std::vector<Value>> storage_;
};

}  // namespace braid::onnx_import
