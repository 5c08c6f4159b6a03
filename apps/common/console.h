#pragma once

// What both programs do at the terminal.

#include <braid/engine/printable.h>
#include <braid/ir/error.h>

#include <fmt/core.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {
struct Options;
}

namespace braid::apps {

enum class Exit : int { Done = 0, Failed = 1, BadInput = 2 };

/// The status of a command that did several things: a failure outweighs bad input.
[[nodiscard]] inline Exit graver(Exit a, Exit b) {
  return a == Exit::Failed || b == Exit::Done ? a : b;
}

template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> message, Values&&... values) {
  throw InputError(fmt::format(message, std::forward<Values>(values)...));
}

/// `printable`, but line feeds stay.
[[nodiscard]] std::string printable_lines(std::string_view text);

/// A line on standard error.
void note(std::string_view message);

/// Passes a message on to `note` every two seconds at most, and none in the first two.
[[nodiscard]] std::function<void(std::string_view)> occasional_notes();

/// The first row is the heading. Columns of numbers are aligned to the right.
using Table = std::vector<std::vector<std::string>>;

void print_table(const Table& table);

/// "0-3,7"; "-" if there are none.
[[nodiscard]] std::string compact_list(std::vector<std::size_t> numbers);

/// Throws InputError if the device is not there. Says why if "auto" means the CPU, and that the CPU
/// is not tuned.
void announce_device(const Options& options);

struct Failure {
  Exit status;
  std::string message;
};

/// What the exception that is being handled means for the user.
[[nodiscard]] Failure current_failure();

/// Runs `body`. What it throws goes to standard error and to `on_error`, and sets the exit status.
[[nodiscard]] int guard_main(const std::function<Exit()>& body,
                             const std::function<void(std::string_view)>& on_error = {});

}  // namespace braid::apps
