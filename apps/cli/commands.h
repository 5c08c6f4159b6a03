#pragma once

#include <braid/engine/model.h>

#include <optional>
#include <string>
#include <vector>

#include "common/console.h"
#include "common/report_files.h"

namespace braid::apps {

/// The command line. What it leaves unset comes from a config, or else takes its default.
struct Request {
  std::vector<std::string> sources;
  std::optional<std::string> device;
  std::optional<Precision> precision;
  std::vector<Mode> modes;  ///< This and the next three hold several values only for `bench`.
  std::vector<int> streams;
  std::vector<int> threads;
  std::vector<std::string> policies;
  std::vector<std::string> policy_libraries;
  Policies custom_policies;
  std::optional<std::string> costs;
  std::optional<bool> fuse;
  std::vector<std::string> skip_passes;
  std::optional<bool> tune;
  std::optional<std::size_t> memory_budget;
  Dims dims;
  std::map<std::string, std::vector<std::int64_t>> dim_lists;  ///< For `compile`.
  std::string plan_file;
  std::vector<std::string> inputs;  ///< NAME=FILE
  std::string output_dir;
  std::string weights;
  std::string checkpoint;
  bool restart = false;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> sample_length;
  std::optional<std::string> prompt;
  std::optional<double> tolerance;
  std::optional<int> runs;
  int rounds = 1;
  std::optional<std::string> save_costs;
  bool all = false;
  bool measure = false;
  std::optional<std::string> instruction;
  ReportFiles report_files;
  bool json = false;

  [[nodiscard]] Options applied_to(Options options) const {
    options.device = device.value_or(options.device);
    if (precision) options.precision = *precision;
    if (!modes.empty()) options.mode = modes.front();
    if (!streams.empty()) options.streams = streams.front();
    if (!threads.empty()) options.threads = threads.front();
    if (!policies.empty()) options.policy = policies.front();
    options.custom_policies = custom_policies;
    if (fuse) options.fuse = *fuse;
    if (!skip_passes.empty()) options.skip_passes = skip_passes;
    // Both choose the kernels, so a flag for one undoes a config's key for the other.
    if (costs || tune == true) {
      options.costs = costs.value_or("");
      options.tune = false;
    }
    if (tune) options.tune = *tune;
    if (memory_budget) options.memory_budget = memory_budget;
    return options;
  }
};

Exit run_command(const Request& request);
Exit compile_command(const Request& request);
Exit verify_command(const Request& request);
Exit check_command(const Request& request);
Exit bench_command(const Request& request);
Exit explain_command(const Request& request);
Exit train_command(const Request& request);
Exit info_command(const Request& request);

}  // namespace braid::apps
