#include <braid/ir/error.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <map>

#include "cli/accuracy.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/test_data.h"

namespace braid::apps {
namespace {

struct FolderResult {
  std::string status = "PASS";
  Exit exit = Exit::Done;
  std::string message;
  std::optional<double> error;  ///< The largest of any output that was compared.
  Json outputs = Json::array();
};

void check_data_set(Model& model, const std::filesystem::path& set, const Judging& judging,
                    FolderResult& verdict) {
  const NamedArrays inputs = read_set_inputs(set, model);
  const std::vector<Array> actual = model.run(inputs);
  const auto comparisons =
      compare_outputs(model, inputs, actual, read_set_outputs(set, model, actual), judging);

  verdict.error = std::max(verdict.error.value_or(0), largest_error(comparisons));
  for (const Comparison& output : comparisons) {
    verdict.outputs.push_back({{"data_set", set.filename().string()},
                               {"name", output.name},
                               {"passed", output.fault.empty()},
                               {"relative_error", output.relative_error},
                               {"tolerance", output.bound ? Json(*output.bound) : Json()}});
  }
  if (const std::string fault = first_fault(comparisons);
      !fault.empty() && verdict.message.empty()) {
    verdict.status = "FAIL";
    verdict.exit = Exit::Failed;
    verdict.message = fmt::format("{}, {}", set.filename().string(), fault);
  }
}

FolderResult check_folder(const std::filesystem::path& folder, const Request& request) {
  FolderResult verdict;
  const auto stop = [&](std::string_view status, const Failure& failure) {
    if (verdict.exit == Exit::Failed) return;  // An earlier wrong answer matters more.
    verdict.status = status;
    verdict.exit = failure.status;
    verdict.message = failure.message;
  };
  try {
    const Config config = request.applied_to({});
    Model model(folder / "model.onnx", config.options, config.dims);
    if (!config.weights.empty()) model.use_weights(config.weights, note);
    Judging judging{config.options.precision, request.tolerance};
    for (const auto& set : data_sets_in(folder)) {
      check_data_set(model, set, judging, verdict);
      judging.has_earlier_state = !config.options.state.empty();
    }
  } catch (const UnsupportedError&) {
    stop("UNSUPPORTED", current_failure());
  } catch (const std::exception&) {
    stop("FAIL", current_failure());
  }
  return verdict;
}

void print_verdict(const std::string& folder, const FolderResult& verdict) {
  std::string message;
  for (const char c : verdict.message) {
    const bool is_blank = c == ' ' || c == '\n';
    if (!is_blank || !message.ends_with(' ')) message += is_blank ? ' ' : c;
  }
  fmt::print("{} {}{}{}\n", verdict.status, printable(folder),
             verdict.error ? fmt::format("  error {:.1e}", *verdict.error) : "",
             message.empty() ? "" : "  " + printable(message));
  std::fflush(stdout);
}

}  // namespace

Exit check_command(const Request& request) {
  announce_device(request.applied_to({}).options);
  Exit exit = Exit::Done;
  std::map<std::string, int> counts;
  Json results = Json::array();
  for (const std::string& folder : request.sources) {
    const FolderResult verdict = check_folder(folder, request);
    ++counts[verdict.status];
    exit = graver(exit, verdict.exit);
    if (!request.json) print_verdict(folder, verdict);
    results.push_back({{"folder", folder},
                       {"status", verdict.status},
                       {"relative_error", verdict.error ? Json(*verdict.error) : Json()},
                       {"message", verdict.message},
                       {"outputs", verdict.outputs}});
  }
  if (request.json) {
    print_json({{"passed", counts["PASS"]},
                {"failed", counts["FAIL"]},
                {"unsupported", counts["UNSUPPORTED"]},
                {"results", results}});
  } else if (results.size() > 1) {
    note(fmt::format("{} passed, {} failed, {} unsupported", counts["PASS"], counts["FAIL"],
                     counts["UNSUPPORTED"]));
  }
  return exit;
}

}  // namespace braid::apps
