#pragma once

#include <braid/engine/stages/memory.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace braid::stages {

/// The state of a model that runs in stages. A call only reads it, and replaces it when all its
/// stages have run. So its sizes may depend on data, and a failed call leaves it as it was.
class Carried {
 public:
  using Tensors = std::map<std::string, Held>;  ///< By the name of each one's input.

  explicit Carried(std::shared_ptr<scheduler::Device> device) : memory_(std::move(device)) {}

  /// None at the start.
  [[nodiscard]] const Tensors& tensors() const { return tensors_; }

  /// Keeps copies of these, and of no others.
  void replace(const Tensors& next);

  /// Adds a copy of `tensor`. With an `axis`, it is a reserve, of which only `rows` are taken.
  void take(const std::string& name, const Held& tensor, std::optional<std::int64_t> axis,
            std::int64_t rows);

 private:
  Memory memory_;
  Tensors tensors_;
};

}  // namespace braid::stages
