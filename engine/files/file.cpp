#include <braid/engine/files/file.h>
#include <braid/ir/limits.h>
#include <braid/ir/require.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

namespace braid::files {
namespace {

static_assert(std::endian::native == std::endian::little);

using Parts = std::vector<std::span<const std::byte>>;

/// Closes the file. Gives the first `errno`, or 0.
int write_and_close(std::FILE* file, const Parts& parts, bool reaches_disk) {
  int error = 0;
  const auto check = [&](bool succeeded) {
    if (!succeeded && error == 0) error = errno;
  };
  for (const auto part : parts) {
    check(part.empty() || std::fwrite(part.data(), part.size(), 1, file) == 1);
  }
  if (reaches_disk) check(std::fflush(file) == 0 && fsync(fileno(file)) == 0);
  check(std::fclose(file) == 0);
  return error;
}

int write_in_place(const std::filesystem::path& path, const Parts& parts) {
  std::FILE* file = std::fopen(path.c_str(), "ab");
  return file == nullptr ? errno : write_and_close(file, parts, false);
}

/// As far as this user and the file system allow. No other group gets the earlier group's rights.
void inherit_access(int descriptor, const struct stat& earlier) {
  const bool keeps_group = fchown(descriptor, earlier.st_uid, earlier.st_gid) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), earlier.st_gid) == 0;
  fchmod(descriptor, earlier.st_mode & (keeps_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
}

/// A new file that is at no moment more open than `model`, if there is one.
std::FILE* create_like(const std::filesystem::path& model, const std::filesystem::path& path) {
  struct stat earlier {};
  const bool inherits = stat(model.c_str(), &earlier) == 0 && S_ISREG(earlier.st_mode);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              inherits ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  if (descriptor < 0) return nullptr;
  if (inherits) inherit_access(descriptor, earlier);
  std::FILE* file = fdopen(descriptor, "wb");
  if (file == nullptr) close(descriptor);
  return file;
}

int write_and_rename(const std::filesystem::path& path, const Parts& parts,
                     const std::filesystem::path& predecessor) {
  const std::filesystem::path draft =
      path.parent_path() / fmt::format(".braid-{}-{:08x}.tmp", getpid(), std::random_device()());
  std::error_code absent;
  std::FILE* file = create_like(exists(path, absent) ? path : predecessor, draft);
  int error = file == nullptr ? errno : write_and_close(file, parts, true);
  if (error == 0 && std::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) std::remove(draft.c_str());
  return error;
}

}  // namespace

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

bool is_stream(const std::filesystem::path& path) {
  std::error_code absent;
  return is_other(path, absent) || read_symlink(path, absent).string().starts_with("/proc/");
}

void replace_file(const std::filesystem::path& path,
                  const std::vector<std::span<const std::byte>>& parts,
                  const std::filesystem::path& predecessor) {
  const int error =
      is_stream(path) ? write_in_place(path, parts) : write_and_rename(path, parts, predecessor);
  if (error != 0) {
    fail<RunError>("cannot write {}: {}", path.string(), std::generic_category().message(error));
  }
}

}  // namespace braid::files
