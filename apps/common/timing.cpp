#include "common/timing.h"

namespace braid::apps {
namespace {

bool carries_over(const Tensor& tensor) {
  return tensor.is_mutable && (tensor.role == Role::State || tensor.role == Role::Input);
}

Trial exercise(const Plan& plan, const NamedArrays& inputs, int warm_up, int runs) {
  const Program& program = plan.program();
  Trial trial;
  const Stopwatch stopwatch;
  Instance instance(plan);
  trial.instance_ms = stopwatch.milliseconds();

  // The plain call writes to mutable inputs, and every trial must start from the same values.
  NamedArrays own;
  for (const auto& [name, value] : inputs) own[name] = value.converted(value.dtype());
  trial.plain = time_calls(warm_up, runs, [&] { trial.side_results = instance.run(own); });

  for (const auto& [name, value] : inputs) instance.write_input(name, value);
  trial.bound = time_calls(warm_up, runs, [&] { instance.run_bound(); });

  trial.submitters = instance.submitters();
  for (const TensorId id : program.outputs) {
    trial.outputs.push_back(instance.read_output(program.tensors[id].name));
  }
  for (const Tensor& tensor : program.tensors) {
    if (!carries_over(tensor)) continue;
    trial.side_results.push_back(tensor.role == Role::State ? instance.read_state(tensor.name)
                                                            : own.at(tensor.name));
  }
  return trial;
}

}  // namespace

Latency time_calls(int warm_up, int runs, const std::function<void()>& call,
                   const std::function<void()>& before_each) {
  for (int i = 0; i < warm_up; ++i) {
    if (before_each) before_each();
    call();
  }
  std::vector<double> times(runs);
  for (double& time : times) {
    if (before_each) before_each();
    const Stopwatch stopwatch;
    call();
    time = stopwatch.microseconds();
  }
  std::ranges::sort(times);
  return {(times[(runs - 1) / 2] + times[runs / 2]) / 2, times[runs - 1 - runs / 100]};
}

Trial run_trial(const Plan& plan, const NamedArrays& inputs, int runs) {
  return exercise(plan, inputs, warm_up_for(runs), runs);
}

Trial run_reference(const Plan& serial, const NamedArrays& inputs, int runs) {
  const bool has_memory = std::ranges::any_of(serial.program().tensors, carries_over);
  return has_memory ? run_trial(serial, inputs, runs) : exercise(serial, inputs, 0, 1);
}

}  // namespace braid::apps
