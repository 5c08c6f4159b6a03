#include <braid/ir/limits.h>

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace braid::limits {
namespace {

std::size_t find_capacity() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return SIZE_MAX;
  std::size_t memory = machine.totalram * machine.mem_unit;
  for (const std::filesystem::path& group : control_groups("memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::size_t limit = 0; std::ifstream(group / file) >> limit)
        memory = std::min(memory, limit);
    }
  }
  return memory + machine.totalswap * machine.mem_unit;
}

/// Pages of mapped files do not count, since they can be dropped.
std::size_t bytes_in_use() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::size_t from_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> from_files;
  return (resident - std::min(resident, from_files)) * sysconf(_SC_PAGESIZE);
}

}  // namespace

std::vector<std::filesystem::path> control_groups(const std::string& controller,
                                                  const std::filesystem::path& root) {
  std::vector<std::filesystem::path> groups;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, names, path;
       getline(lines, id, ':') && getline(lines, names, ':') && getline(lines, path);) {
    if (!names.empty() && (',' + names + ',').find(',' + controller + ',') == names.npos) continue;
    // A container may see its own group as the topmost.
    groups.push_back(root / "sys/fs/cgroup" / (names.empty() ? "" : controller));
    for (const std::filesystem::path& name : std::filesystem::path(path).relative_path())
      groups.push_back(groups.back() / name);
  }
  return groups;
}

bool fits_in_memory(std::size_t bytes) {
  // Asking takes longer than filling a block of less than this.
  constexpr std::size_t worth_asking = 16 << 20;
  if (bytes < worth_asking) return true;
  static const std::size_t capacity = find_capacity();
  return bytes <= capacity - std::min(capacity, bytes_in_use());
}

}  // namespace braid::limits
