#pragma once

#include <braid/ir/program.h>

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

namespace braid::scheduler {

/// One instance's values for the scalars of a program's device tasks. Their addresses never change.
class Scalars {
 public:
  /// Throws InputError if two scalars have one name but differ.
  explicit Scalars(const Program& program);

  [[nodiscard]] const std::byte* address_of(const std::string& name) const {
    return values_.at(name).bytes().data();
  }

  /// Whether the value has changed. Throws InputError if there is no such scalar.
  bool set(std::string_view name, double value);

 private:
  std::map<std::string, Array, std::less<>> values_;
};

}  // namespace braid::scheduler
