// Takes a few training steps of a model, and then times more of them. Prints one JSON object.

#include <braid/engine/model.h>
#include <braid/engine/report.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/training/step.h>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <cmath>
#include <cstdio>

#include "common/timing.h"

namespace braid::apps {
namespace {

struct Flags {
  std::string model;
  std::string batches;
  std::string weights;
  std::string trace;
  std::string precision = "float32";
  std::vector<int> streams = {0};
  double learning_rate = 1e-3;
  int runs = 0;
  bool waits = false;
  training::Settings settings;
  Options options;
};

/// The file's tensors are named "STEP/INPUT", with steps counted from 0.
std::vector<NamedArrays> read_batches(const Flags& flags) {
  std::vector<NamedArrays> batches;
  const auto tensors = read_safetensors(flags.batches).tensors;
  for (;;) {
    const std::string prefix = fmt::format("{}/", batches.size());
    NamedArrays batch;
    for (const auto& [name, value] : tensors) {
      if (name.starts_with(prefix)) batch[name.substr(prefix.size())] = value;
    }
    if (batch.empty()) break;
    batch[std::string(training::learning_rate_input)] =
        Array::from_doubles({DType::Float32, {}}, {flags.learning_rate});
    batches.push_back(std::move(batch));
  }
  if (batches.empty()) throw std::runtime_error(flags.batches + " has no tensor named 0/INPUT");
  return batches;
}

std::string losses_of(const Plan& plan, const std::vector<NamedArrays>& batches) {
  Instance instance(plan);
  std::vector<std::string> losses;
  for (const NamedArrays& batch : batches) {
    const double loss = instance.run(batch)[0].to_doubles()[0];
    losses.push_back(std::isfinite(loss) ? fmt::to_string(loss) : "NaN");
  }
  return fmt::format("[{}]", fmt::join(losses, ", "));
}

/// From the call until the device is idle.
double median_us(const Plan& plan, const NamedArrays& batch, int runs) {
  Instance instance(plan);
  for (const auto& [name, value] : batch) instance.write_input(name, value);
  return time_calls(warm_up_for(runs), runs, [&] { instance.run_bound(); }).median_us;
}

void run(Flags flags) {
  flags.options.precision = parse_precision(flags.precision);
  if (flags.options.precision == Precision::BFloat16) {
    flags.options.precision = Precision::Float32;
    flags.settings.compute = DType::BFloat16;
  }
  const std::vector<NamedArrays> batches = read_batches(flags);
  const training::Step step(
      Model(flags.model).program(), flags.settings,
      flags.weights.empty() ? training::Snapshot() : read_safetensors(flags.weights).tensors);
  std::vector<Plan> plans;
  for (const int streams : flags.streams) {
    flags.options.streams = streams;
    plans.push_back(compile(step.program(), flags.options));
  }
  if (flags.waits) {
    std::puts("ready");
    if (std::fflush(stdout) != 0 || std::getchar() == EOF) return;
  }
  std::vector<std::string> rows;
  for (const Plan& plan : plans) {
    const std::string losses = losses_of(plan, batches);
    rows.push_back(fmt::format(
        R"({{"streams": {}, "instructions": {}, "losses": {}, "median_us": {}}})",
        plan.summary().physical_streams, plan.program().instructions.size(), losses,
        flags.runs > 0 ? fmt::to_string(median_us(plan, batches[0], flags.runs)) : "null"));
  }
  if (!flags.trace.empty())
    write_report(flags.trace, Report(plans[0], trace(plans[0], batches[0])).chrome_trace());
  fmt::print("{{\"parameters\": {}, \"plans\": [{}]}}\n", step.parameter_names().size(),
             fmt::join(rows, ", "));
}

int parse_and_run(int count, char** arguments) {
  using training::Optimiser;
  const std::map<std::string, Optimiser> optimisers = {
      {"sgd", Optimiser::Sgd}, {"adam", Optimiser::Adam}, {"adamw", Optimiser::AdamW}};
  Flags flags;
  CLI::App app("Takes a training step on each batch, and then times steps on the first.");
  app.add_option("model", flags.model, "An ONNX model or text program with the output 'loss'")
      ->required();
  app.add_option("batches", flags.batches, "A .safetensors file of STEP/INPUT")->required();
  app.add_option("--weights", flags.weights, "A .safetensors file of parameters/NAME");
  app.add_option("--device", flags.options.device);
  app.add_option("--precision", flags.precision);
  app.add_flag("--tune", flags.options.tune);
  app.add_option("--streams", flags.streams, "A plan for each limit; 0 is the default")
      ->delimiter(',');
  app.add_option("--optimiser", flags.settings.optimiser)
      ->transform(CLI::CheckedTransformer(optimisers));
  app.add_option("--learning-rate", flags.learning_rate);
  app.add_option("--momentum", flags.settings.momentum);
  app.add_option("--weight-decay", flags.settings.weight_decay);
  app.add_option("--max-gradient-norm", flags.settings.max_gradient_norm);
  app.add_option("--accumulation", flags.settings.accumulation);
  app.add_option("--freeze", flags.settings.frozen);
  app.add_option("--runs", flags.runs, "Steps to time")->check(CLI::Range(0, most_runs));
  app.add_option("--trace", flags.trace, "A file for the trace of the first plan's step");
  app.add_flag("--wait", flags.waits, "Once compiled, print 'ready' and wait for a line");
  CLI11_PARSE(app, count, arguments);
  run(std::move(flags));
  return 0;
}

}  // namespace
}  // namespace braid::apps

int main(int count, char** arguments) {
  try {
    return braid::apps::parse_and_run(count, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "training_step: %s\n", error.what());
    return 1;
  }
}
