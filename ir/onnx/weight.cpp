#include <braid/ir/onnx/weight.h>
#include <braid/ir/require.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace braid::onnx_import {
namespace {

std::pair<std::int64_t, std::int64_t> modification_time(const struct stat& status) {
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace

OpenFile::OpenFile(std::filesystem::path path)
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  BRAID_REQUIRE(descriptor_ >= 0, "cannot open {}: {}", path_.string(), std::strerror(errno));
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail("{} is {}", path_.string(),
         S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  size_ = status.st_size;
  modified_ = modification_time(status);
}

OpenFile::~OpenFile() { close(descriptor_); }

Array OpenFile::read(std::uint64_t offset, const TensorType& type) const {
  Array array(type);
  std::span<std::byte> rest = array.bytes();
  while (!rest.empty()) {
    const ssize_t count = pread(descriptor_, rest.data(), rest.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    BRAID_REQUIRE(count >= 0, "cannot read {}: {}", path_.string(), std::strerror(errno));
    if (count == 0) break;
    rest = rest.subspan(count);
    offset += count;
  }
  struct stat status {};
  BRAID_REQUIRE(rest.empty() && fstat(descriptor_, &status) == 0 &&
                    std::cmp_equal(status.st_size, size_) && modification_time(status) == modified_,
                "{} has changed since the model was opened; open the model again", path_.string());
  return array;
}

Weight::Weight(Array value, std::optional<FilePlace> place) {
  constexpr std::size_t large_bytes = 16 << 10;
  const TensorType type = value.type();
  // Booleans were checked on their way in, and the file's bytes were not.
  if (place && type.bytes() >= large_bytes && type.dtype != DType::Bool) {
    stored_.emplace(std::move(value),
                    [type, at = std::move(*place)] { return at.file->read(at.offset, type); });
  } else {
    kept_ = as_weight(std::move(value));
  }
}

}  // namespace braid::onnx_import
