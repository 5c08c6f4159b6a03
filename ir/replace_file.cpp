#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

namespace braid::files {
namespace {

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
                     const Replacement& how) {
  const std::filesystem::path draft =
      path.parent_path() / fmt::format(".braid-{}-{:08x}.tmp", getpid(), std::random_device()());
  std::error_code absent;
  std::FILE* file = create_like(exists(path, absent) ? path : how.predecessor, draft);
  int error = file == nullptr ? errno : write_and_close(file, parts, how.reaches_disk);
  if (error == 0 && std::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) std::remove(draft.c_str());
  return error;
}

}  // namespace

bool is_stream(const std::filesystem::path& path) {
  std::error_code absent;
  return is_other(path, absent) || read_symlink(path, absent).string().starts_with("/proc/");
}

void replace_file(const std::filesystem::path& path,
                  const std::vector<std::span<const std::byte>>& parts, const Replacement& how) {
  const int error =
      is_stream(path) ? write_in_place(path, parts) : write_and_rename(path, parts, how);
  if (error != 0) {
    fail<RunError>("cannot write {}: {}", path.string(), std::generic_category().message(error));
  }
}

}  // namespace braid::files
