#include "fuzz/readers.h"

#include <braid/engine/checkpoint.h>
#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/compile/plan_search.h>
#include <braid/engine/compile/tuning/findings.h>
#include <braid/engine/config.h>
#include <braid/engine/formats/file.h>
#include <braid/engine/model.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/tensor_file.h>
#include <braid/engine/trainer.h>
#include <braid/ir/error.h>
#include <braid/ir/operator.h>
#include <braid/ir/text.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "support/choosy_device.h"
#include "support/repository.h"

namespace braid::fuzz {
namespace {

using Path = std::filesystem::path;

const Options on_cpu{.device = "cpu", .mode = Mode::Serial};

/// A program that is merely slow is no fault.
bool is_quick(const Program& program) {
  double operations = 0;
  for (const Instruction& instruction : program.instructions)
    operations += 200 + work_of(instruction).operations;
  for (const Tensor& tensor : program.tensors) {
    double elements = 1;
    for (const std::int64_t size : tensor.type.shape)
      elements *= std::max(static_cast<double>(size), 1.0);
    operations += elements;
  }
  return operations < 30'000;
}

void run(const Plan& plan) {
  try {
    Instance(plan).run_bound();
  } catch (const RunError&) {
    // An index may be out of range.
  }
}

void compile_and_run(const Program& program) {
  if (is_quick(program)) run(compile(program, on_cpu));
}

void read_onnx(const Path& file) {
  const Model model(file, on_cpu);
  compile_and_run(model.program(model.random_inputs()));
}

[[noreturn]] void fail_round_trip(const std::string& printed) {
  throw std::logic_error("this does not parse back to itself:\n" + printed);
}

void read_text(const Path& file) {
  const Program program = Model(file, on_cpu).program();
  if (!is_quick(program)) return;
  const std::string printed = to_text(program);
  try {
    if (to_text(parse_program(printed, "printed")) != printed) fail_round_trip(printed);
  } catch (const InputError&) {
    fail_round_trip(printed);
  }
  compile_and_run(program);
}

void read_plan(const Path& file) {
  const Path weights = "version_1.plan.2707c941fd7cfa92.safetensors";
  if (const Path beside = file.parent_path() / weights; !exists(beside))
    copy_file(testing::in_repository("tests/engine/stored/plan") / weights, beside);
  try {
    for (const Plan& plan : load_plans(file, {.device = "cpu"})) {
      if (is_quick(plan.program())) run(plan);
    }
  } catch (const VerificationError&) {
    // An edit may make a race.
  }
}

void read_costs(const Path& file) {
  static const Program program = Model(testing::in_repository("configs/branches.braid")).program();
  const Plan plan = compile(program, {.device = "cpu", .costs = file});
  static_cast<void>(plan.summary());
  save_costs(file, plan);
}

void read_yaml(const Path& file) {
  const Config config = read_config(file);
  if (const auto* layers = std::get_if<Program>(&config.model)) compile_and_run(*layers);
}

void read_one_tensor(const Path& file) {
  static_cast<void>(read_tensor(file, "x").value.to_doubles());
}

void read_archive(const Path& file) {
  for (const auto& [name, value] : read_safetensors(file).tensors)
    static_cast<void>(value.to_doubles());
  read_one_tensor(file);
}

void read_training_state(const Path& file) {
  static const Program model = std::get<Program>(
      read_config(testing::in_repository("tests/apps/checkpoint-1/config.yaml")).model);
  static_cast<void>(training::with_parameters(model, read_weights(file)));
  const Trainer resumed(with_loss(model, Loss::CrossEntropy), {}, on_cpu,
                        read_checkpoint(file).tensors);
}

/// As a checkpoint or the cache gives them. The word DIGEST stands for the program's own.
void read_findings(const Path& file) {
  static const Program program = parse_program(
      "braid 1\ninput x: float32[4]\na = tanh(x)\nb = exp(x)\noutput y = add(a, b)\n", "fork");
  static const auto device = std::make_shared<testing::ChoosyDevice>();
  const Options options{.mode = Mode::Graph, .fuse = false, .tune = true};
  const auto compile_with = [&](std::string findings) {
    Plan::Parts parts;
    parts.provenance.findings = std::move(findings);
    CompileCache cache;
    parts.arrange(search_for_plan(program, device, options, cache, parts.provenance), options);
    return parts;
  };
  static const std::string digest =
      tuning::parse_findings(compile_with("").provenance.findings).value().program;

  files::Reader reader(file);
  std::string text = reader.text(reader.remaining());
  if (const std::size_t at = text.find("DIGEST"); at != std::string::npos)
    text.replace(at, 6, digest);
  try {
    if (tuning::parse_findings(text)) compile_with(text);
  } catch (const InputError& error) {
    throw std::logic_error(std::string("unfit findings must be ignored, but: ") + error.what());
  }
}

}  // namespace

std::span<const Reader> all_readers() {
  static constexpr std::array readers = {
      Reader{"onnx", "model.onnx", read_onnx},
      Reader{"text", "program.braid", read_text},
      Reader{"plan", "saved.plan", read_plan},
      Reader{"costs", "costs.json", read_costs},
      Reader{"config", "config.yaml", read_yaml},
      Reader{"npy", "tensor.npy", read_one_tensor},
      Reader{"pb", "tensor.pb", read_one_tensor},
      Reader{"safetensors", "tensors.safetensors", read_archive},
      Reader{"checkpoint", "checkpoint.safetensors", read_training_state},
      Reader{"findings", "findings.json", read_findings}};
  return readers;
}

}  // namespace braid::fuzz
