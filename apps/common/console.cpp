#include "common/console.h"

#include <braid/engine/devices.h>
#include <braid/engine/plan.h>
#include <braid/ir/error.h>

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <new>
#include <utility>

namespace braid::apps {
namespace {

bool is_figure(std::string_view cell) {
  return cell.find_first_not_of("0123456789.e+-") == std::string_view::npos;
}

}  // namespace

std::string printable_lines(std::string_view text) {
  std::string lines;
  for (std::size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1))
    lines += printable(text.substr(0, end)) + '\n';
  return lines + printable(text);
}

void note(std::string_view message) {
  std::fprintf(stderr, "braid: %s\n", printable_lines(message).c_str());
}

std::function<void(std::string_view)> occasional_notes() {
  using Clock = std::chrono::steady_clock;
  return [last = Clock::now()](std::string_view message) mutable {
    if (Clock::now() - last < std::chrono::seconds(2)) return;
    last = Clock::now();
    note(message);
  };
}

void print_table(const Table& table) {
  std::vector<std::size_t> widths(table.front().size());
  std::vector<bool> to_the_right(widths.size(), true);
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], printable(row[i]).size());
      if (&row != &table.front() && !is_figure(row[i])) to_the_right[i] = false;
    }
  }
  for (const auto& row : table) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += to_the_right[i] ? fmt::format("{:>{}}  ", printable(row[i]), widths[i])
                              : fmt::format("{:<{}}  ", printable(row[i]), widths[i]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string compact_list(std::vector<std::size_t> numbers) {
  std::ranges::sort(numbers);
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] <= numbers[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", numbers[first]);
    if (numbers[last] != numbers[first]) text += fmt::format("-{}", numbers[last]);
  }
  return text.empty() ? "-" : text;
}

void announce_device(const Options& options) {
  static bool has_spoken = false;
  const Plan empty = compile({}, {.device = options.device, .mode = Mode::Serial});
  if (empty.options().device != "cpu" || std::exchange(has_spoken, true)) return;
  if (strcasecmp(options.device.c_str(), "auto") == 0)
    note(fmt::format("using the CPU: {}", survey_devices().why_no_gpu));
  if (options.tune)
    note("the CPU has one kernel for each instruction, so there is nothing to tune");
}

Failure current_failure() {
  try {
    throw;
  } catch (const InputError& error) {
    return {Exit::BadInput, error.what()};
  } catch (const std::bad_alloc&) {
    return {Exit::Failed, "out of memory"};
  } catch (const std::exception& error) {
    return {Exit::Failed, error.what()};
  }
}

int guard_main(const std::function<Exit()>& body,
               const std::function<void(std::string_view)>& on_error) {
  try {
    const Exit status = body();
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return static_cast<int>(status);
    throw RunError("cannot write to standard output");
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    note(failure.message);
    if (on_error) on_error(failure.message);
    return static_cast<int>(failure.status);
  }
}

}  // namespace braid::apps
