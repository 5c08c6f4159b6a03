#pragma once

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

#include <string>
#include <vector>

#include "support/folder.h"
#include "support/repository.h"

namespace braid::testing {

struct Outcome {
  int status;
  std::string out, err;

  [[nodiscard]] nlohmann::json json() const { return nlohmann::json::parse(out); }
};

/// Runs the programs that lie beside the test's own, in a folder of their own.
class Programs : public ::testing::Test {
 protected:
  [[nodiscard]] Outcome launch(const std::string& program,
                               const std::vector<std::string>& arguments) const {
    const auto programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    std::string command = "cd " + for_shell(folder.path()) + " && " +
                          (hides_gpus ? "CUDA_VISIBLE_DEVICES= " : "") +
                          for_shell(programs / program);
    for (const std::string& argument : arguments) command += ' ' + for_shell(argument);
    const int status = std::system((command + " >stdout 2>stderr").c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, folder.read("stdout"),
            folder.read("stderr")};
  }

  [[nodiscard]] Outcome braid(const std::vector<std::string>& arguments) const {
    return launch("braid", arguments);
  }

  Folder folder;
  bool hides_gpus = true;

 private:
  static std::string for_shell(const std::string& word) {
    std::string quoted = "'";
    for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
    return quoted + "'";
  }
};

}  // namespace braid::testing
