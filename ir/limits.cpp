#include <braid/ir/limits.h>

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace braid::limits {
namespace {

/// The lowest number in `file` of a control group and those above it.
std::size_t group_limit(const std::filesystem::path& root, std::filesystem::path group,
                        const char* file) {
  std::size_t lowest = SIZE_MAX;
  for (group = group.relative_path();; group = group.parent_path()) {
    if (std::size_t limit = 0; std::ifstream(root / group / file) >> limit)
      lowest = std::min(lowest, limit);
    if (group.empty()) return lowest;
  }
}

std::size_t find_capacity() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return SIZE_MAX;
  std::size_t memory = machine.totalram * machine.mem_unit;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(line.rfind(':') + 1);
    if (line.starts_with("0::"))
      memory = std::min(memory, group_limit("/sys/fs/cgroup", group, "memory.max"));
    if (line.find(":memory:") != std::string::npos)
      memory =
          std::min(memory, group_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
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

bool fits_in_memory(std::size_t bytes) {
  // Asking takes longer than filling a block of less than this.
  constexpr std::size_t worth_asking = 16 << 20;
  if (bytes < worth_asking) return true;
  static const std::size_t capacity = find_capacity();
  return bytes <= capacity - std::min(capacity, bytes_in_use());
}

}  // namespace braid::limits
