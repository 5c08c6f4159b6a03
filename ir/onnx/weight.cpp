#include <braid/ir/interrupt.h>
#include <braid/ir/onnx/weight.h>
#include <braid/ir/require.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace braid::onnx_import {
namespace {

std::pair<std::int64_t, std::int64_t> modification_time(const struct stat& status) {
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

/// A file with no name. Its descriptor is negative if it could not be made, or if `bytes` would
/// take most of the room that is left, or be more than the process may write.
struct TemporaryFile {
  explicit TemporaryFile(std::uint64_t bytes) {
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
    rlimit limit{};
    if (std::filesystem::space(folder, error).available / 2 < bytes ||
        getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes)
      return;
    descriptor = open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor = -1;
};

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

Array OpenFile::map_copy(std::uint64_t offset, const TensorType& type) const {
  // The system maps as much at once as was written at once.
  constexpr std::size_t chunk_bytes = 64 << 10;
  const std::size_t bytes = type.bytes();
  const TemporaryFile copy(bytes);
  for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
    check_interrupt();
    const auto count = static_cast<std::int64_t>(std::min(chunk_bytes, bytes - done));
    const Array chunk = read(offset + done, {DType::UInt8, {count}});
    if (write(copy.descriptor, chunk.bytes().data(), count) != count) return read(offset, type);
  }
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, copy.descriptor, 0);
  if (pages == MAP_FAILED) return read(offset, type);
  return {type, {static_cast<std::byte*>(pages), [bytes](std::byte* at) { munmap(at, bytes); }}};
}

Weight::Weight(Array value, std::optional<FilePlace> place) {
  constexpr std::size_t large_bytes = 16 << 10;
  const TensorType type = value.type();
  // Booleans were checked on their way in, and the file's bytes were not.
  if (place && type.bytes() >= large_bytes && type.dtype != DType::Bool) {
    stored_.emplace(std::move(value), [type, at = std::move(*place)] { return at.read(type); });
  } else {
    kept_ = as_weight(std::move(value));
  }
}

}  // namespace braid::onnx_import
