#include <braid/ir/element.h>
#include <braid/ir/require.h>
#include <braid/ir/text/literals.h>

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

namespace braid::text {
namespace {

constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

std::string to_base64(std::span<const std::byte> bytes) {
  std::string digits;
  for (std::size_t start = 0; start < bytes.size(); start += 3) {
    const std::size_t count = std::min<std::size_t>(3, bytes.size() - start);
    unsigned group = 0;
    for (std::size_t i = 0; i < count; ++i) {
      group |= std::to_integer<unsigned>(bytes[start + i]) << (16 - 8 * i);
    }
    for (std::size_t i = 0; i < 4; ++i) {
      digits += i <= count ? base64_digits[(group >> (18 - 6 * i)) & 63] : '=';
    }
  }
  return digits;
}

void append_from_base64(std::string_view digits, std::string& bytes) {
  unsigned bits = 0;
  int count = 0;
  for (const char digit : digits.substr(0, digits.find_last_not_of('=') + 1)) {
    const std::size_t value = base64_digits.find(digit);
    BRAID_REQUIRE(value != std::string_view::npos, "{} is not a base64 digit", quote({&digit, 1}));
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
}

template <class T, class... Base>
bool parse_whole_word(std::string_view word, T& value, Base... base) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  const char* end = word.data() + word.size();
  const std::from_chars_result result = std::from_chars(word.data(), end, value, base...);
  return result.ec == std::errc{} && result.ptr == end;
}

template <class T>
bool parse_element(std::string_view word, T& element) {
  if (!std::is_integral_v<T> && word.starts_with("0x")) {
    std::uint64_t bits = 0;
    const bool parsed = parse_whole_word(word.substr(2), bits, 16);
    std::memcpy(static_cast<void*>(&element), &bits, sizeof(T));
    return parsed && word.size() == 2 + 2 * sizeof(T);
  }
  if constexpr (std::is_same_v<T, bool>) {
    element = word == "true" || word == "1";
    return element || word == "false" || word == "0";
  } else if constexpr (is_half<T>) {
    float wide = 0;
    if (!parse_whole_word(word, wide)) return false;
    element = T::round(wide);
    return std::isinf(wide) == std::isinf(element.widen());
  } else {
    return parse_whole_word(word, element);
  }
}

template <class T>
T read_element(Scanner& scanner, DType dtype) {
  const std::string_view word = scanner.word("a number");
  T element{};
  BRAID_REQUIRE(parse_element(word, element), "'{}' is not a value of type {}", word,
                to_string(dtype));
  return element;
}

/// The shortest decimal that gives the same bits. A NaN is written as its bits.
template <class T>
std::string print_element(const T& element) {
  if (std::isnan(convert<double>(element))) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &element, sizeof(T));
    return fmt::format("0x{:0{}x}", bits, 2 * sizeof(T));
  }
  if constexpr (is_half<T>) {
    return fmt::to_string(element.widen());
  } else {
    return fmt::to_string(element);
  }
}

bool looks_whole(std::string_view word) {
  return word.find_first_not_of("+-0123456789") == std::string_view::npos;
}

Array array_of_bytes(const TensorType& type, const std::string& bytes) {
  BRAID_REQUIRE(bytes.size() == type.bytes(), "{} needs {} values, not {}", to_string(type),
                element_count(type.shape),
                static_cast<double>(bytes.size()) / static_cast<double>(size_of(type.dtype)));
  BRAID_REQUIRE(type.dtype != DType::Bool ||
                    std::ranges::all_of(bytes, [](char byte) { return byte == 0 || byte == 1; }),
                "each byte of a bool must be 0 or 1");
  Array array(type);
  std::memcpy(array.bytes().data(), bytes.data(), bytes.size());
  return array;
}

Array read_random(Scanner& scanner, const TensorType& type) {
  const auto seed = read_element<std::uint64_t>(scanner, DType::UInt64);
  double low = -1;
  double high = 1;
  if (scanner.accept(',')) {
    low = read_element<double>(scanner, DType::Float64);
    scanner.expect(',');
    high = read_element<double>(scanner, DType::Float64);
  }
  scanner.expect(')');
  return Array::random(type, seed, low, high);
}

}  // namespace

std::int64_t read_integer(Scanner& scanner) {
  return read_element<std::int64_t>(scanner, DType::Int64);
}

std::vector<std::int64_t> read_integers(Scanner& scanner) {
  std::vector<std::int64_t> integers;
  scanner.expect('[');
  scanner.items_until(']', [&] { integers.push_back(read_integer(scanner)); });
  return integers;
}

TensorType read_type(Scanner& scanner) {
  const std::string_view name = scanner.word("a type, such as float32[2, 3]");
  const std::optional<DType> dtype = parse_dtype(name);
  BRAID_REQUIRE(dtype, "'{}' is not an element type, such as float32, int64 or bool", name);
  TensorType type{*dtype, read_integers(scanner)};
  static_cast<void>(type.bytes());
  return type;
}

std::string print_attribute(const Attribute& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return print_element(*whole);
  if (const auto* bytes = std::get_if<std::string>(&value)) return quote(*bytes);
  if (const auto* list = std::get_if<Shape>(&value)) return braid::to_string(*list);
  const std::string number = print_element(std::get<double>(value));
  return looks_whole(number) ? number + ".0" : number;
}

Attribute read_attribute(Scanner& scanner) {
  if (scanner.peek() == '"') return scanner.string();
  if (scanner.peek() == '[') return read_integers(scanner);
  const std::string_view word = scanner.word("a number, a string or a list");
  if (std::int64_t whole = 0; parse_element(word, whole)) return whole;
  double number = 0;
  BRAID_REQUIRE(!looks_whole(word) && parse_element(word, number),
                "'{}' is not a 64-bit number; a string needs double quotes", word);
  return number;
}

std::string print_array(const Array& array) {
  constexpr std::int64_t most_listed = 32;
  constexpr std::size_t bytes_per_line = 72;
  const std::span<const std::byte> bytes = array.bytes();
  const std::size_t step = size_of(array.dtype());
  const bool is_uniform =
      !bytes.empty() && std::memcmp(bytes.data(), bytes.data() + step, bytes.size() - step) == 0;
  if (is_uniform || array.size() <= most_listed) {
    std::vector<std::string> words(is_uniform ? 1 : array.size());
    with_element_type(array.dtype(), [&]<class T>(T) {
      std::ranges::transform(array.elements<T>().first(words.size()), words.begin(),
                             print_element<T>);
    });
    return is_uniform ? words[0] : fmt::format("[{}]", fmt::join(words, ", "));
  }
  std::string lines = "base64(\n";
  for (std::size_t start = 0; start < bytes.size(); start += bytes_per_line) {
    const auto line = bytes.subspan(start, std::min(bytes_per_line, bytes.size() - start));
    lines += fmt::format("  \"{}\"\n", to_base64(line));
  }
  return lines + ')';
}

Array read_array(Scanner& scanner, const TensorType& type) {
  std::string bytes;
  if (scanner.accept_word("random")) {
    scanner.expect('(');
    return read_random(scanner, type);
  }
  if (scanner.accept_word("base64")) {
    scanner.expect('(');
    while (scanner.peek() == '"') append_from_base64(scanner.string(), bytes);
    scanner.expect(')');
    return array_of_bytes(type, bytes);
  }
  return with_element_type(type.dtype, [&]<class T>(T) {
    if (!scanner.accept('[')) {
      const T element = read_element<T>(scanner, type.dtype);
      Array array(type);
      std::ranges::fill(array.elements<T>(), element);
      return array;
    }
    scanner.items_until(']', [&] {
      const T element = read_element<T>(scanner, type.dtype);
      bytes.append(reinterpret_cast<const char*>(&element), sizeof(T));
    });
    return array_of_bytes(type, bytes);
  });
}

}  // namespace braid::text
