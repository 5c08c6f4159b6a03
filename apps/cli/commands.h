#pragma once

#include <braid/engine/generator.h>
#include <braid/engine/settings.h>

#include <optional>
#include <string>
#include <vector>

#include "common/console.h"
#include "common/report_files.h"

namespace braid::apps {

/// The command line. What it leaves unset comes from a config, or else takes its default.
struct Request {
  std::vector<std::string> sources;
  GivenSettings settings;  ///< With lists of values for `bench`, and of sizes for `compile`.
  std::vector<std::string> policy_libraries;
  Policies custom_policies;
  std::string plan_file;
  std::vector<std::string> inputs;  ///< NAME=FILE
  std::string output_dir;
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
  std::string tokens;
  std::optional<std::string> stop_tokens;
  GenerationSettings generation;  ///< Without the stop tokens.
  ReportFiles report_files;
  bool json = false;

  [[nodiscard]] Config applied_to(Config config) const {
    settings::apply(settings, config);
    config.options.custom_policies = custom_policies;
    if (!output_dir.empty()) config.output_dir = output_dir;
    return config;
  }
};

Exit run_command(const Request& request);
Exit generate_command(const Request& request);
Exit compile_command(const Request& request);
Exit verify_command(const Request& request);
Exit check_command(const Request& request);
Exit bench_command(const Request& request);
Exit explain_command(const Request& request);
Exit train_command(const Request& request);
Exit info_command(const Request& request);

}  // namespace braid::apps
