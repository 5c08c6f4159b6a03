// Builds 12-head attention in program order, shows where Braid runs each head, and times each mode.
// With --train, it teaches the same model in each mode instead, and with --decode it generates.

#include <braid/engine/generator.h>
#include <braid/engine/instance.h>
#include <braid/engine/report.h>
#include <braid/engine/trainer.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>
#include <braid/ir/weights.h>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <cmath>
#include <map>
#include <numeric>

#include "common/console.h"
#include "common/report_files.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

constexpr std::int64_t head_count = 12;
constexpr std::int64_t width = 768;
constexpr std::int64_t length = 128;

Program build_attention(const TensorType& input) {
  const nn::MultiHeadAttention attention(width, head_count, nn::Mask::Causal);
  Builder builder;
  builder.output("y", attention(builder.input("x", input)));
  return builder.finish();
}

void print_heads(const Plan& plan, const std::vector<std::thread::id>& submitters) {
  const PlanSummary summary = plan.summary();
  fmt::print("{} instructions, {} logical streams, {} physical streams, {} events, {} units\n\n",
             summary.placements.size(), summary.logical_streams, summary.physical_streams,
             summary.events, summary.units);

  std::map<std::thread::id, std::size_t> thread_numbers;
  Table table = {{"head", "logical streams", "physical streams", "execution units", "threads"}};
  for (std::int64_t head = 0; head < head_count; ++head) {
    const std::string scope = fmt::format("head{}/", head);
    std::vector<std::size_t> logical, physical, units, threads;
    for (InstructionId id = 0; id < summary.placements.size(); ++id) {
      if (!(plan.program().instructions[id].name + '/').starts_with(scope)) continue;
      logical.push_back(summary.placements[id].logical_stream);
      physical.push_back(summary.placements[id].physical_stream);
      units.push_back(summary.placements[id].unit);
      threads.push_back(
          thread_numbers.emplace(submitters[id], thread_numbers.size()).first->second);
    }
    table.push_back({std::to_string(head), compact_list(logical), compact_list(physical),
                     compact_list(units), compact_list(threads)});
  }
  print_table(table);
}

Exit demonstrate(Options options, int runs, const ReportFiles& files) {
  announce_device(options);
  const TensorType input{DType::Float32, {1, length, width}};
  const Program program = build_attention(input);
  const NamedArrays inputs = {{"x", Array::random(input, 0)}};
  const auto plan_for = [&](Mode mode) {
    options.mode = mode;
    return compile(program, options);
  };

  const Plan serial = plan_for(Mode::Serial);
  if (runs == 0) runs = default_runs(serial);
  fmt::print("{} attention heads, unfused, width {}, length {}, {}, on {} ({})\n", head_count,
             width, length, to_string(options.precision), serial.options().device,
             serial.summary().device_description);

  const Trial reference = run_reference(serial, inputs, runs);
  Table table = {
      {"mode", "streams", "threads", "median us", "p99 us", "speed-up", "against serial"}};
  Exit status = Exit::Done;
  double serial_us = 0;
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph}) {
    const Plan plan = mode == Mode::Serial ? serial : plan_for(mode);
    const Trial trial = run_trial(plan, inputs, runs);
    if (mode == Mode::Serial) serial_us = trial.bound.median_us;
    if (mode == Mode::Threads) print_heads(plan, trial.submitters);

    const PlanSummary summary = plan.summary();
    const bool is_right = trial.same_bits(reference);
    const auto figure = [&](double value, int digits) {
      return is_right ? fmt::format("{:.{}f}", value, digits) : "-";
    };
    table.push_back({std::string(to_string(mode)), std::to_string(summary.physical_streams),
                     std::to_string(summary.units), figure(trial.bound.median_us, 1),
                     figure(trial.bound.p99_us, 1), figure(serial_us / trial.bound.median_us, 2),
                     is_right ? "identical" : "DIFFERENT"});
    if (!is_right) status = Exit::Failed;
  }
  fmt::print("\n");
  print_table(table);
  if (files.html || files.trace) {
    const Plan plan = plan_for(Mode::Auto);
    files.write(Report(plan, files.trace ? trace(plan, inputs) : measure(plan, inputs)));
  }
  return status;
}

/// The model learns to give back its input, which only attention to oneself can do.
Exit train(Options options, int steps) {
  constexpr double learning_rate = 1e-3;
  announce_device(options);
  const TensorType input{DType::Float32, {1, length, width}};
  const Program forward = with_loss(build_attention(input), Loss::SquaredError);
  const Array x = Array::random(input, 0);
  const NamedArrays batch = {{"x", x}, {"targets", x}};
  fmt::print("{} attention heads, unfused, width {}, length {}, {}, {} steps of AdamW\n\n",
             head_count, width, length, to_string(options.precision), steps);

  Table table = {{"mode", "streams", "first loss", "last loss", "us a step", "against serial"}};
  training::Snapshot reference;
  Exit status = Exit::Done;
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph}) {
    options.mode = mode;
    Trainer trainer(forward, {}, options);
    const double first_loss = trainer.step(batch, learning_rate).loss;
    double last_loss = first_loss;
    const Stopwatch stopwatch;
    for (int step = 1; step < steps; ++step) last_loss = trainer.step(batch, learning_rate).loss;
    const double took_us = stopwatch.microseconds();

    const training::Snapshot result = trainer.snapshot();
    if (mode == Mode::Serial) reference = result;
    const bool is_right = result == reference;
    table.push_back({std::string(to_string(mode)),
                     std::to_string(trainer.plan().summary().physical_streams),
                     fmt::format("{:.4f}", first_loss), fmt::format("{:.4f}", last_loss),
                     is_right ? fmt::format("{:.1f}", took_us / (steps - 1)) : "-",
                     is_right ? "identical" : "DIFFERENT"});
    if (!is_right) status = Exit::Failed;
  }
  print_table(table);
  return status;
}

/// An embedding, the attention with a cache for its keys and one for its values, and a classifier.
class AttentionDecoder {
 public:
  Program operator()(const Decoder::Sizes& sizes) const {
    Builder builder;
    const Value tokens = builder.input("tokens", {DType::Int64, {sizes.tokens}});
    const Value places =
        count(builder, sizes.tokens) + builder.input("position", {DType::Int64, {}});
    const Value x = take(builder.constant(embedding_), tokens);
    const Value projected = matmul(x, builder.constant(projections_));
    const auto heads = [&](std::int64_t part) {
      return projected.reshape({sizes.tokens, 3, head_count, -1}).select(1, part).transpose(0, 1);
    };
    const auto remember = [&](const char* name, const Value& rows) {
      const Array zeros({DType::Float32, {head_count, sizes.capacity, rows.size(2)}});
      Value cache = builder.state(name, zeros).slice(1, 0, sizes.length);
      const Value updates = rows.transpose(1, 2);
      builder.call_into("scatter",
                        {cache.transpose(1, 2), updates, places.broadcast_to(updates.shape())},
                        {cache.transpose(1, 2)});
      return cache;
    };
    const Value keys = remember("keys", heads(1));
    const Value values = remember("values", heads(2));
    const Value is_seen =
        elementwise("less_equal", {count(builder, sizes.length), places.unsqueeze(1)});
    const Value mask = elementwise("where", {is_seen, builder.scalar(0, DType::Float32),
                                             builder.scalar(-INFINITY, DType::Float32)});
    const Value mixed = matmul(softmax(matmul(heads(0), keys.transpose(1, 2)) + mask), values);
    builder.output("logits", matmul(mixed.transpose(0, 1).reshape(x.shape()) + x,
                                    builder.constant(classifier_)));
    return builder.finish();
  }

 private:
  static constexpr std::int64_t vocabulary = 256;

  static Value count(Builder& builder, std::int64_t end) {
    Tokens numbers(end);
    std::iota(numbers.begin(), numbers.end(), 0);
    return builder.constant(Array::from_integers({DType::Int64, {end}}, numbers));
  }

  static Array weights(const Shape& shape, std::uint64_t seed, double size) {
    return as_weight(Array::random({DType::Float32, shape}, seed, -size, size));
  }

  Array embedding_ = weights({vocabulary, width}, 1, 1);
  Array projections_ = weights({width, 3 * width}, 2, 0.05);
  Array classifier_ = weights({width, vocabulary}, 3, 0.05);
};

Exit decode(Options options, int count) {
  announce_device(options);
  options.fuse = true;
  fmt::print("{} attention heads with a cache, width {}, {}, {} tokens\n\n", head_count, width,
             to_string(options.precision), count);
  Table table = {{"mode", "instructions", "us a token", "against serial"}};
  const Decoder decoder{AttentionDecoder()};
  const GenerationSettings settings{.max_new_tokens = count};
  Tokens reference;
  Exit status = Exit::Done;
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph}) {
    options.mode = mode;
    const Generator generator(decoder, options);
    for (int warm_up = 0; warm_up < 2; ++warm_up)  // The first may leave a larger reserve.
      static_cast<void>(generator.generate({1}, settings).rest());
    const Stopwatch stopwatch;
    const Tokens tokens = generator.generate({1}, settings).rest();
    const double took_us = stopwatch.microseconds();

    if (mode == Mode::Serial) reference = tokens;
    const bool is_right = tokens == reference;
    table.push_back({std::string(to_string(mode)),
                     std::to_string(generator.latest_plan().program().instructions.size()),
                     is_right ? fmt::format("{:.1f}", took_us / count) : "-",
                     is_right ? "identical" : "DIFFERENT"});
    if (!is_right) status = Exit::Failed;
  }
  print_table(table);
  return status;
}

Exit run_demo(int argc, char** argv) {
  Options options{.fuse = false};
  std::string precision = "float32";
  int runs = 0;
  ReportFiles files;
  int steps = 0;
  int tokens = 0;
  CLI::App app("Schedules 12-head attention, and runs it in every mode.", "mha_demo");
  app.add_option("--device", options.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--precision", precision, "float32, tf32, float16 or bfloat16");
  app.add_option("--streams", options.streams, "The most physical streams")
      ->check(CLI::Range(1, Options::most_streams));
  app.add_option("--threads", options.threads, "The most execution units")
      ->check(CLI::Range(1, Options::most_threads));
  app.add_option("--runs", runs, "Timed runs in each mode")->check(CLI::Range(1, most_runs));
  app.add_option("--html", files.html, html_help)->type_name("FILE");
  app.add_option("--trace", files.trace, trace_help)->type_name("FILE");
  app.add_option("--train", steps, "Train for this many steps in each mode instead")
      ->check(CLI::Range(2, most_runs))
      ->excludes("--runs", "--html", "--trace");
  app.add_option("--decode", tokens, "Generate this many tokens in each mode instead")
      ->check(CLI::Range(1, most_runs))
      ->excludes("--runs", "--html", "--trace", "--train");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::Done : Exit::BadInput;
  }
  options.precision = parse_precision(precision);
  files.add_to(options.files);
  if (tokens > 0) return decode(options, tokens);
  return steps > 0 ? train(options, steps) : demonstrate(options, runs, files);
}

}  // namespace
}  // namespace braid::apps

int main(int argc, char** argv) {
  return braid::apps::guard_main([&] { return braid::apps::run_demo(argc, argv); });
}
