#pragma once

// Values in the text form. Each `read_` function gives back the bits that its `print_` was given.

#include <braid/ir/array.h>
#include <braid/ir/attributes.h>
#include <braid/ir/text/scanner.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid::text {

[[nodiscard]] std::int64_t read_integer(Scanner& scanner);
[[nodiscard]] std::vector<std::int64_t> read_integers(Scanner& scanner);
[[nodiscard]] TensorType read_type(Scanner& scanner);

[[nodiscard]] std::string print_attribute(const Attribute& value);
[[nodiscard]] Attribute read_attribute(Scanner& scanner);

[[nodiscard]] std::string print_array(const Array& array);
[[nodiscard]] Array read_array(Scanner& scanner, const TensorType& type);

}  // namespace braid::text
