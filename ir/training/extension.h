#pragma once

#include <braid/ir/builder.h>

#include <string>

namespace braid::training {

/// A builder that carries on from a program, and so can use views of its tensors.
class Extension {
 public:
  explicit Extension(Program base);

  [[nodiscard]] const Program& base() const { return base_; }
  [[nodiscard]] Builder& builder() { return builder_; }
  [[nodiscard]] Value value(const View& view) { return {builder_, view}; }
  [[nodiscard]] Value whole(TensorId tensor);

  /// Builder::output, for values that may belong to the base.
  void output(std::string name, const Value& value, DType dtype);

  /// The base and then the additions, not validated.
  [[nodiscard]] Program finish() const;

 private:
  Program base_;
  Builder builder_;
};

}  // namespace braid::training
