// What one empty host task in the middle of a model costs, beside the plain graph. All earlier work
// must end before the task, and no later work starts until it has.
//   host_task MODEL [PRECISION]

#include <braid/engine/model.h>
#include <braid/ir/operators/opcodes.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/timing.h"

namespace braid::apps {
namespace {

/// Of the places near the middle, that which the fewest tensors cross.
InstructionId narrowest_place(const Program& program) {
  const std::size_t count = program.instructions.size();
  std::vector<InstructionId> first_write(program.tensors.size(), count);
  std::vector<InstructionId> last_read(program.tensors.size(), 0);
  for (InstructionId id = 0; id < count; ++id) {
    for (const View& view : program.instructions[id].inputs) last_read[view.tensor] = id;
    for (const View& view : program.instructions[id].outputs)
      first_write[view.tensor] = std::min(first_write[view.tensor], id);
  }
  const auto crossing = [&](InstructionId place) {
    std::size_t writes = 0;
    for (InstructionId id = 0; id < count; ++id) {
      for (const View& view : program.instructions[id].outputs)
        writes += first_write[view.tensor] < place && std::max(last_read[view.tensor], id) >= place;
    }
    return writes;
  };
  std::vector<InstructionId> places(count / 5 + 1);
  std::iota(places.begin(), places.end(), 2 * count / 5);
  return std::ranges::min(places, {}, crossing);
}

Program with_task(Program program) {
  const InstructionId place = narrowest_place(program);
  Instruction task{.opcode = op::host_task, .after = std::vector<InstructionId>(place)};
  std::iota(task.after.begin(), task.after.end(), 0);
  task.host_task = std::make_shared<const HostTask>([](auto, auto) {});
  for (InstructionId id = place; id < program.instructions.size(); ++id) {
    std::vector<InstructionId>& after = program.instructions[id].after;
    for (InstructionId& earlier : after) earlier += earlier >= place ? 1 : 0;
    after.push_back(place);
  }
  program.instructions.insert(program.instructions.begin() + static_cast<std::ptrdiff_t>(place),
                              std::move(task));
  return program;
}

void run(const std::string& path, Options options) {
  Model model(path, options);
  const NamedArrays inputs = model.random_inputs();
  const Plan plain = model.plan(inputs);
  // The passes leave alone what has an explicit edge, so the task goes into their result.
  const Plan split = compile(with_task(plain.program()), options);
  options.mode = Mode::Threads;
  const std::vector<std::pair<const char*, Plan>> plans = {
      {"No task", plain},
      {"One task", split},
      {"One task, mode threads", reschedule(split, options)}};

  constexpr int rounds = 3;
  std::vector<double> best_us(plans.size(), INFINITY);
  std::vector<Array> expected;
  for (std::size_t turn = 0; turn < rounds * plans.size(); ++turn) {
    const std::size_t index = turn % plans.size();
    const Trial trial = run_trial(plans[index].second, inputs, 3 * default_runs(plain));
    if (turn == 0) expected = trial.outputs;
    if (trial.outputs != expected) throw std::runtime_error("the task has changed the results");
    best_us[index] = std::min(best_us[index], trial.bound.median_us);
  }
  fmt::print("{:24}{:>14}{:>10}{:>10}\n", "", "instructions", "us", "more");
  for (std::size_t index = 0; index < plans.size(); ++index) {
    const auto& [name, plan] = plans[index];
    fmt::print("{:24}{:14}{:10.1f}{:10.1f}\n", name, plan.program().instructions.size(),
               best_us[index], best_us[index] - best_us[0]);
  }
}

}  // namespace
}  // namespace braid::apps

int main(int count, char** arguments) try {
  if (count < 2 || count > 3) throw std::runtime_error("give a model, and perhaps a precision");
  braid::apps::run(arguments[1],
                   {.precision = braid::parse_precision(count > 2 ? arguments[2] : "float32")});
} catch (const std::exception& error) {
  std::fprintf(stderr, "host_task: %s\n", error.what());
  return 1;
}
