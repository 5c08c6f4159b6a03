// Takes a few training steps of a model, and then times more of them. Prints one JSON object.

#include <braid/engine/model.h>
#include <braid/engine/report.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/training/step.h>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "common/timing.h"

namespace braid::apps {
namespace {

struct Request {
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
std::vector<NamedArrays> read_batches(const Request& request) {
  std::vector<NamedArrays> batches;
  const auto tensors = read_safetensors(request.batches).tensors;
  for (;;) {
    const std::string prefix = fmt::format("{}/", batches.size());
    NamedArrays batch;
    for (const auto& [name, value] : tensors) {
      if (name.starts_with(prefix)) batch[name.substr(prefix.size())] = value;
    }
    if (batch.empty()) break;
    batch[std::string(training::learning_rate_input)] =
        Array::from_doubles({DType::Float32, {}}, {request.learning_rate});
    batches.push_back(std::move(batch));
  }
  if (batches.empty()) throw std::runtime_error(request.batches + " has no tensor named 0/INPUT");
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
  for (int i = 0; i < std::max(2, runs / 10); ++i) instance.run_bound();
  std::vector<double> times(runs);
  for (double& time : times) {
    const Stopwatch stopwatch;
    instance.run_bound();
    time = stopwatch.microseconds();
  }
  std::ranges::sort(times);
  return (times[(runs - 1) / 2] + times[runs / 2]) / 2;
}

void run(Request request) {
  request.options.precision = parse_precision(request.precision);
  if (request.options.precision == Precision::BFloat16) {
    request.options.precision = Precision::Float32;
    request.settings.compute = DType::BFloat16;
  }
  const std::vector<NamedArrays> batches = read_batches(request);
  const training::Step step(
      Model(request.model).program(), request.settings,
      request.weights.empty() ? training::Snapshot() : read_safetensors(request.weights).tensors);
  std::vector<Plan> plans;
  for (const int streams : request.streams) {
    request.options.streams = streams;
    plans.push_back(compile(step.program(), request.options));
  }
  if (request.waits) {
    std::puts("ready");
    if (std::fflush(stdout) != 0 || std::getchar() == EOF) return;
  }
  std::vector<std::string> rows;
  for (const Plan& plan : plans) {
    const std::string losses = losses_of(plan, batches);
    rows.push_back(fmt::format(
        R"({{"streams": {}, "instructions": {}, "losses": {}, "median_us": {}}})",
        plan.summary().physical_streams, plan.program().instructions.size(), losses,
        request.runs > 0 ? fmt::to_string(median_us(plan, batches[0], request.runs)) : "null"));
  }
  if (!request.trace.empty())
    write_report(request.trace, Report(plans[0], trace(plans[0], batches[0])).chrome_trace());
  fmt::print("{{\"parameters\": {}, \"plans\": [{}]}}\n", step.parameter_names().size(),
             fmt::join(rows, ", "));
}

int parse_and_run(int count, char** arguments) {
  using training::Optimiser;
  const std::map<std::string, Optimiser> optimisers = {
      {"sgd", Optimiser::Sgd}, {"adam", Optimiser::Adam}, {"adamw", Optimiser::AdamW}};
  Request request;
  CLI::App app("Takes a training step on each batch, and then times steps on the first.");
  app.add_option("model", request.model, "An ONNX model or text program with the output 'loss'")
      ->required();
  app.add_option("batches", request.batches, "A .safetensors file of STEP/INPUT")->required();
  app.add_option("--weights", request.weights, "A .safetensors file of parameters/NAME");
  app.add_option("--device", request.options.device);
  app.add_option("--precision", request.precision);
  app.add_flag("--tune", request.options.tune);
  app.add_option("--streams", request.streams, "A plan for each limit; 0 is the default")
      ->delimiter(',');
  app.add_option("--optimiser", request.settings.optimiser)
      ->transform(CLI::CheckedTransformer(optimisers));
  app.add_option("--learning-rate", request.learning_rate);
  app.add_option("--momentum", request.settings.momentum);
  app.add_option("--weight-decay", request.settings.weight_decay);
  app.add_option("--max-gradient-norm", request.settings.max_gradient_norm);
  app.add_option("--accumulation", request.settings.accumulation);
  app.add_option("--freeze", request.settings.frozen);
  app.add_option("--runs", request.runs, "Steps to time")->check(CLI::Range(0, most_runs));
  app.add_option("--trace", request.trace, "A file for the trace of the first plan's step");
  app.add_flag("--wait", request.waits, "Once compiled, print 'ready' and wait for a line");
  CLI11_PARSE(app, count, arguments);
  run(std::move(request));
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
