#pragma once

#include <braid/engine/checkpoint.h>

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <optional>
#include <thread>

#include "apps/programs.h"

namespace braid::testing {

inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(90);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

/// A program that runs in `folder`, with no GPU, while the test goes on.
class Background {
 public:
  Background(const Folder& folder, std::vector<std::string> command) : folder_(folder) {
    command.insert(command.begin(), {"env", "CUDA_VISIBLE_DEVICES="});
    std::vector<char*> words(command.size() + 1, nullptr);
    for (std::size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, folder.path().c_str());
    posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, 1, "stdout", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, "stderr", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    const int error = posix_spawnp(&process_, "env", &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::runtime_error("cannot start " + command[2]);
  }
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() {
    // SIGTERM first, so that mpirun takes its ranks along.
    for (const int signal : {SIGTERM, SIGKILL}) {
      send(signal);
      eventually([&] { return has_ended(); });
    }
  }

  void send(int signal) {
    if (!has_ended()) kill(process_, signal);
  }

  /// The status is -1 after a signal, and -2 if it hangs.
  Outcome finish() {
    eventually([&] { return has_ended(); });
    return {status_.value_or(-2), folder_.read("stdout"), folder_.read("stderr")};
  }

 private:
  bool has_ended() {
    int status = 0;
    if (!status_ && waitpid(process_, &status, WNOHANG) == process_)
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    return status_.has_value();
  }

  const Folder& folder_;
  pid_t process_ = 0;
  std::optional<int> status_;
};

class TrainingRuns : public Programs {
 protected:
  TrainingRuns() {
    std::string text;
    for (int i = 0; i < 200; ++i) text += std::to_string(i * i) + " is a square. ";
    folder.write("text", text);
  }

  static std::string braid_path() {
    return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "braid";
  }

  /// A small transformer that would train for ever, at a rate that changes with each step.
  void write_config(const std::string& name, int batch, const std::string& dropout,
                    const std::string& more_keys) const {
    folder.write(name, "model:\n  - embedding: {batch: " + std::to_string(batch) +
                           ", length: 8, count: 128, out_width: 16}\n"
                           "  - position_embedding\n"
                           "  - transformer_block: {heads: 2, causal: true, dropout: " +
                           dropout +
                           "}\n  - linear: {out_width: 128}\n"
                           "train:\n  data: {text: text}\n  steps: 1000000000\n"
                           "  learning_rate: {peak: 0.02, warmup_steps: 100}\n"
                           "  max_gradient_norm: 0.5\n" +
                           more_keys);
  }

  [[nodiscard]] std::int64_t steps_in(const std::string& checkpoint) const {
    return std::stoll(read_checkpoint(folder / checkpoint).notes.at("steps"));
  }

  [[nodiscard]] bool has_stepped() const {
    return folder.read("stderr").find("  loss ") != std::string::npos;
  }
};

}  // namespace braid::testing
