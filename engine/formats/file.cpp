#include <braid/engine/formats/file.h>
#include <braid/ir/limits.h>
#include <braid/ir/require.h>

#include <bit>
#include <cerrno>
#include <system_error>

namespace braid::files {

static_assert(std::endian::native == std::endian::little);

Reader::Reader(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  BRAID_REQUIRE(!error, "cannot read it: {}", error.message());
  BRAID_REQUIRE(is_regular_file(status), "it is {}",
                is_directory(status) ? "a folder, not a file" : "not a regular file");
  remaining_ = std::filesystem::file_size(path, error);
  stream_.open(path, std::ios::binary);
  BRAID_REQUIRE(stream_ && !error, "cannot read it: {}", std::generic_category().message(errno));
}

void Reader::skip(std::uint64_t bytes) {
  consume(bytes);
  stream_.seekg(static_cast<std::streamoff>(bytes), std::ios::cur);
}

std::string Reader::text(std::uint64_t bytes) {
  consume(bytes);
  if (!limits::fits_in_memory(bytes)) throw std::bad_alloc();
  std::string text(bytes, '\0');
  fill(text.data(), bytes);
  return text;
}

std::uint64_t Reader::little_endian(std::size_t bytes) {
  consume(bytes);
  std::uint64_t number = 0;
  fill(&number, bytes);
  return number;
}

Array Reader::array(const TensorType& type) {
  consume(type.bytes());
  Array array(type);
  fill(array.bytes().data(), type.bytes());
  if (type.dtype == DType::Bool) {
    for (std::uint8_t& byte : array.elements<std::uint8_t>()) byte = byte != 0 ? 1 : 0;
  }
  return array;
}

void Reader::consume(std::uint64_t bytes) {
  BRAID_REQUIRE(bytes <= remaining_, "it is cut short: {} more bytes are needed, and {} are left",
                bytes, remaining_);
  remaining_ -= bytes;
}

void Reader::fill(void* memory, std::size_t bytes) {
  stream_.read(static_cast<char*>(memory), static_cast<std::streamsize>(bytes));
  BRAID_REQUIRE(stream_, "reading it failed part of the way through");
}

}  // namespace braid::files
