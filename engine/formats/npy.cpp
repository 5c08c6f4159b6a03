#include <braid/engine/formats/tensor_formats.h>
#include <braid/ir/array_view.h>
#include <braid/ir/element.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace braid {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::size_t most_npy_header_bytes = 0xffff;

/// The header is a Python dictionary in which blanks and the kind of quote mean nothing.
std::string normalize_header(std::string header) {
  std::erase_if(header, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  std::ranges::replace(header, '"', '\'');
  return header;
}

/// From the value of `key` to the end of the header.
std::string_view header_from(std::string_view header, std::string_view key) {
  const std::string label = fmt::format("'{}':", key);
  const std::size_t start = header.find(label);
  BRAID_REQUIRE(start != std::string_view::npos, "its header has no '{}'", key);
  return header.substr(start + label.size());
}

DType parse_descriptor(std::string_view text) {
  if (!text.starts_with('\'')) fail<UnsupportedError>("it holds records, not plain numbers");
  const std::string_view descriptor = text.substr(1, text.find('\'', 1) - 1);
  const std::string_view code =
      descriptor.substr(std::min(descriptor.find_first_not_of("<>|="), descriptor.size()));
  const std::optional<DType> dtype = dtype_with(&ElementType::npy_code, code);
  if (!dtype) {
    fail<UnsupportedError>("its type '{}' is not a bool, an integer or a float of up to 64 bits{}",
                           descriptor, code == "V2" ? "; keep bfloat16 in .safetensors" : "");
  }
  return *dtype;
}

Shape parse_tuple(std::string_view text) {
  BRAID_REQUIRE(text.starts_with('('), "its shape is not a tuple");
  Shape shape;
  for (text.remove_prefix(1); !text.starts_with(')');) {
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    BRAID_REQUIRE(error == std::errc{}, "its shape is not a tuple of 64-bit integers");
    text.remove_prefix(end - text.data());
    if (text.starts_with('L')) text.remove_prefix(1);  // Python 2 wrote this.
    if (text.starts_with(',')) text.remove_prefix(1);
  }
  return shape;
}

void swap_bytes(const Array& array) {
  const std::size_t step = size_of(array.dtype());
  for (auto rest = array.bytes(); !rest.empty(); rest = rest.subspan(step)) {
    std::ranges::reverse(rest.first(step));
  }
}

Array from_column_major(const Array& stored) {
  View view = whole_view(0, stored.type());
  view.strides = row_major_strides({view.shape.rbegin(), view.shape.rend()});
  std::ranges::reverse(view.strides);
  return copy_of(stored, view);
}

}  // namespace

Array files::read_npy(Reader& file) {
  BRAID_REQUIRE(file.remaining() >= npy_magic.size() && file.text(npy_magic.size()) == npy_magic,
                "it does not start as a .npy file does");
  const std::uint64_t major = file.little_endian(1);
  file.skip(1);
  if (major < 1 || major > 3) fail<UnsupportedError>("it is version {} of .npy", major);
  const std::uint64_t length = file.little_endian(major == 1 ? 2 : 4);
  BRAID_REQUIRE(length <= most_npy_header_bytes, "its header is longer than 64 KiB");
  const std::string header = normalize_header(file.text(length));

  const std::string_view descriptor = header_from(header, "descr");
  const std::string_view order = header_from(header, "fortran_order");
  BRAID_REQUIRE(order.starts_with("True") || order.starts_with("False"),
                "its fortran_order is neither True nor False");
  const TensorType type{parse_descriptor(descriptor), parse_tuple(header_from(header, "shape"))};
  const Array array = file.array(type);
  BRAID_REQUIRE(file.remaining() == 0, "{} bytes follow its {}; a file must hold one array",
                file.remaining(), to_string(type));
  if (descriptor.starts_with("'>")) swap_bytes(array);
  return order.starts_with("True") ? from_column_major(array) : array;
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  constexpr std::size_t prefix_bytes = npy_magic.size() + 4;
  constexpr std::size_t data_alignment = 64;
  const Array stored = array.dtype() == DType::BFloat16 ? array.converted(DType::Float32) : array;
  const TensorType& type = stored.type();
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(type.dtype) == 1 ? '|' : '<', traits_of(type.dtype).npy_code,
                  fmt::join(type.shape, ", "), type.shape.size() == 1 ? "," : "");
  text.append(data_alignment - 1 - (prefix_bytes + text.size()) % data_alignment, ' ') += '\n';
  BRAID_REQUIRE(text.size() <= most_npy_header_bytes, "{} axes are too many for a .npy file",
                type.shape.size());
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xff),
                                          static_cast<char>(text.size() >> 8)};
  const std::string header = std::string(npy_magic) + version_and_length + text;
  files::replace_file(path, {std::as_bytes(std::span(header)), stored.bytes()});
}

}  // namespace braid
