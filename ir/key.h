#pragma once

#include <braid/ir/program.h>

#include <ranges>
#include <string>
#include <type_traits>
#include <utility>

namespace braid {

/// Values laid end to end, for a table that must never take one thing for another. Unlike a digest
/// it is exact, and it is not for storing.
class Key {
 public:
  template <class... Parts>
  void add(const Parts&... parts) {
    (append(parts), ...);
  }

  /// What it does to its operands, whichever those are: the operator with its attributes and
  /// expressions. Of a task, only the address of its function.
  void add_operation(const Instruction& instruction);

  [[nodiscard]] std::string take() { return std::move(bytes_); }

 private:
  template <class T>
  requires std::is_scalar_v<T>
  void append(const T& value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): of a pointer, it is the address that counts.
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }

  template <std::ranges::contiguous_range List>
  void append(const List& list) {
    using Element = std::ranges::range_value_t<List>;
    append(list.size());
    if constexpr (std::is_scalar_v<Element>) {
      bytes_.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(Element));
    } else {
      for (const Element& element : list) append(element);
    }
  }

  void append(const View& view);  ///< Without its tensor.
  void append(const Expression::Step& step);
  void append(const Expression& expression);

  /// The operation, the operands, and which of those share a tensor with an input.
  void append(const Instruction& instruction);

  std::string bytes_;
};

}  // namespace braid
