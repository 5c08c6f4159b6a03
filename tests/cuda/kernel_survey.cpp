// A profile for maintainers: times every candidate kernel of each distinct instruction in some
// models. The constants in cuda/kernels/tiled/tiling.cpp are fitted to what it prints.
//
//   kernel_survey float16|tf32 [--only=REGEX] MODEL...
//
// Each line has the model, the instruction's signature, how often it occurs, and then
// CANDIDATE=ALONE/CONTENDED/ESTIMATED in microseconds, in the order in which Braid ranks them. The
// second figure is for three copies at once. With --only, a candidate after the first is timed only
// if its name matches.

#include <braid/cuda/gpu_jit_context.h>
#include <braid/cuda/kernel_trials.h>
#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/model.h>
#include <braid/ir/operator.h>

#include <fmt/core.h>
#include <tbb/parallel_for_each.h>

#include <cstdio>
#include <map>
#include <regex>

namespace braid::cuda {
namespace {

struct Entry {
  Lowering lowering;
  int count = 0;
  std::vector<std::pair<std::string, KernelPointer>> kernels;
};

void survey(const std::string& path, Precision precision, const std::regex& only,
            GpuJitContext& jit) {
  const Plan plan = Model(path, {.device = "cuda", .precision = precision}).plan();
  std::vector<scheduler::KernelOptions> options = scheduler::options_for_each(
      *Plan::Parts::of(plan).plan, {.allow_tf32 = precision == Precision::Tf32});
  std::map<std::string, Entry> entries;
  for (InstructionId id = 0; id < options.size(); ++id) {
    const Instruction& instruction = plan.program().instructions[id];
    options[id].concurrent_kernels = options[id].slack = 0;
    const Lowering lowering{jit, instruction, options[id]};
    ++entries.try_emplace(signature_of(instruction), Entry{lowering}).first->second.count;
  }
  tbb::parallel_for_each(entries, [&](auto& named) {
    Entry& entry = named.second;
    for (const Candidate& candidate : candidates_for(entry.lowering)) {
      if (!entry.kernels.empty() && !std::regex_search(candidate.name, only)) continue;
      if (KernelPointer kernel = candidate.is_last_resort ? nullptr : candidate.build())
        entry.kernels.emplace_back(candidate.name, std::move(kernel));
    }
  });
  for (const auto& [signature, entry] : entries) {
    fmt::print("{}\t{}\t{}", path, signature, entry.count);
    for (const auto& [name, kernel] : entry.kernels) {
      const Instruction& instruction = entry.lowering.instruction;
      fmt::print("\t{}={:.2f}/{:.2f}/{:.2f}", name, time_kernel(*kernel, instruction, jit, 1),
                 time_kernel(*kernel, instruction, jit, 3), kernel->cost_us);
    }
    fmt::print("\n");
  }
}

}  // namespace
}  // namespace braid::cuda

int main(int argc, char** argv) {
  try {
    const braid::Precision precision = braid::parse_precision(argc > 1 ? argv[1] : "");
    const braid::cuda::Context context(0);
    braid::cuda::GpuJitContext jit(context);
    constexpr std::string_view flag = "--only=";
    const bool is_limited = argc > 2 && std::string_view(argv[2]).starts_with(flag);
    const std::regex only(is_limited ? argv[2] + flag.size() : "");
    for (int i = is_limited ? 3 : 2; i < argc; ++i)
      braid::cuda::survey(argv[i], precision, only, jit);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
