#include <braid/engine/file_record.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace braid {
namespace {

namespace fs = std::filesystem;

std::string_view describe(FileRole role) {
  constexpr std::array<std::string_view, 15> in_order = {
      "the config", "the model",    "the weights",   "the costs file", "a policy library",
      "an input",   "test data",    "training data", "the checkpoint", "the plan",
      "an output",  "the timeline", "the graph",     "the trace",      "the table or chart"};
  static_assert(in_order.size() == static_cast<std::size_t>(FileRole::BenchResults) + 1);
  return in_order.at(static_cast<std::size_t>(role));
}

/// `weakly_canonical` would stop at a missing folder, as in `new/../link`, and at a dangling link.
fs::path follow(fs::path folder, const fs::path& rest, int& links_left) {
  for (const fs::path& part : rest) {
    if (part.empty() || part == ".") continue;
    const fs::path next = part == ".." ? folder.parent_path() : folder / part;
    std::error_code no_link;
    const fs::path target = read_symlink(next, no_link);
    folder = no_link || links_left-- <= 0 ? next : follow(folder, target, links_left);
  }
  return folder;
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  const fs::path real_a = real_path(a);
  const fs::path real_b = real_path(b);
  std::error_code absent;
  return real_a == real_b || equivalent(real_a, real_b, absent);
}

}  // namespace

fs::path real_path(const fs::path& path) {
  int links_left = 40;  // As in Linux.
  return follow({}, absolute(path), links_left);
}

void FileRecord::keep(FileRole role, const fs::path& file) {
  if (!file.empty()) add({role, file, absolute(file)});
}

void FileRecord::write(FileRole role, const fs::path& file, std::optional<FileRole> supersedes) {
  if (file.empty()) return;
  std::error_code absent;
  BRAID_REQUIRE(!is_directory(real_path(file), absent), "cannot write {}: it is a folder",
                file.string());
  add({role, file, absolute(file), true, supersedes});
}

void FileRecord::merge(const FileRecord& other) {
  for (const Entry& entry : other.entries_) add(entry);
}

bool FileRecord::contains(const fs::path& file) const {
  return std::ranges::any_of(entries_,
                             [&](const Entry& entry) { return is_same_file(entry.path, file); });
}

void FileRecord::add(Entry entry) {
  const auto check = [](const Entry& written, const Entry& other) {
    if (!written.is_written || other.role == written.role || other.role == written.supersedes)
      return;
    if (!is_same_file(written.path, other.path)) return;
    // A pipe or a terminal loses nothing, and /dev/stdout takes one report after the other.
    std::error_code absent;
    if (other.is_written ? files::is_stream(written.path) && files::is_stream(other.path)
                         : is_other(written.path, absent))
      return;
    fail("{} would replace {}, which is {}{}; {}, so write it elsewhere", describe(written.role),
         written.name.string(), describe(other.role),
         other.name == written.name ? "" : fmt::format(" ({})", other.name.string()),
         other.is_written ? "two reports or results cannot share a file"
                          : "a command keeps its own sources and checkpoints");
  };
  for (const Entry& earlier : entries_) {
    check(entry, earlier);
    check(earlier, entry);
  }
  entries_.push_back(std::move(entry));
}

}  // namespace braid
