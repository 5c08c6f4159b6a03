#include "cuda/candidates.h"

#include <braid/cuda/gpu_jit_context.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/parallel_for.h>
#include <braid/ir/view.h>
#include <braid/scheduler/planning/weights.h>

#include <gtest/gtest.h>

#include "operators/case_writer.h"
#include "operators/judge.h"

namespace braid::testing {
namespace {

bool has_rounded_factor(const Case& one) {
  const Instruction& instruction = one.program.instructions[0];
  return one.allows_tf32 && is_product(instruction) &&
         one.program.tensors[instruction.inputs[1].tensor].role == Role::Constant;
}

std::vector<Array> run_kernel(const cuda::Kernel& kernel, const Case& one, cuda::JitContext& jit) {
  std::vector<Array> contents = fresh_contents(one);
  if (has_rounded_factor(one)) {
    Array& factor = contents[one.program.instructions[0].inputs[1].tensor];
    factor = factor.converted(f32);
    for (float& value : factor.elements<float>()) value = scheduler::round_to_tf32(value);
  }
  jit.with_stream([&](cuda::StreamContext& stream_context) {
    std::vector<cuda::DeviceMemory> tensors;
    for (const Array& array : contents) {
      tensors.push_back(cuda::allocate_device(array.bytes().size()));
      stream_context.stream().copy(tensors.back().get(), array.bytes().data(),
                                   array.bytes().size());
    }
    std::vector<std::byte*> operands;
    for (const View& view : operands_of(one.program.instructions[0])) {
      operands.push_back(tensors[view.tensor].get() + view.offset * size_of(view.dtype));
    }
    const cuda::DeviceMemory scratch = cuda::allocate_device(kernel.scratch_bytes + 1);
    stream_context.stream().synchronize();
    kernel.launch(stream_context, {operands, scratch.get()});
    for (std::size_t id = 0; id < contents.size(); ++id) {
      stream_context.stream().copy(contents[id].bytes().data(), tensors[id].get(),
                                   contents[id].bytes().size());
    }
    stream_context.stream().synchronize();
  });
  return contents;
}

scheduler::KernelOptions options_of(const Case& one, scheduler::OpenSizes open_sizes) {
  return scheduler::options_for(one.program, one.program.instructions[0],
                                {.allow_tf32 = one.allows_tf32,
                                 .open_sizes = open_sizes,
                                 .is_factor_rounded = has_rounded_factor(one)});
}

class OneMultiprocessor final : public cuda::JitContext {
 public:
  explicit OneMultiprocessor(const cuda::Context& context) : whole_(context), card_(whole_.card()) {
    card_.multiprocessors = 1;
  }

  [[nodiscard]] const cuda::Card& card() const override { return card_; }

  std::shared_ptr<const cuda::Function> load(const std::string& source, const std::string& name,
                                             const cuda::LaunchShape& shape) override {
    return whole_.load(source, name, shape);
  }

  void with_streams(const std::function<void(std::span<cuda::StreamContext>)>& use) override {
    whole_.with_streams(use);
  }

 private:
  cuda::GpuJitContext whole_;
  cuda::Card card_;
};

void run_each(const std::vector<cuda::Candidate>& candidates, const Case& one,
              const cuda::Context& context, cuda::JitContext& jit, const CandidateCheck& check) {
  std::vector<cuda::KernelPointer> kernels(candidates.size());
  parallel_for(kernels.size(), [&](std::size_t i) {
    const cuda::Context::Scope scope(context);
    kernels[i] = candidates[i].build();
  });
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    SCOPED_TRACE(candidates[i].name + " on " + one.name);
    if (kernels[i]) check(candidates[i].name, run_kernel(*kernels[i], one, jit));
  }
}

}  // namespace

void check_first_candidates(const std::vector<Case>& cases, scheduler::OpenSizes open_sizes) {
  const cuda::Context context(0);
  cuda::GpuJitContext jit(context);
  std::vector<cuda::KernelPointer> kernels(cases.size());
  parallel_for(cases.size(), [&](std::size_t i) {
    const cuda::Context::Scope scope(context);
    const Instruction& instruction = cases[i].program.instructions[0];
    const cuda::Lowering lowering{jit, instruction, options_of(cases[i], open_sizes)};
    if (instruction.outputs[0].size() > 0 && !cases[i].has_bad_index &&
        cuda::runs_compound(jit.card(), instruction, lowering.options))
      kernels[i] = cuda::build_first(cuda::candidates_for(lowering));
  });
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (!kernels[i]) continue;
    EXPECT_EQ(find_faults(cases[i], run_kernel(*kernels[i], cases[i], jit)), "")
        << kernels[i]->name << " on " << cases[i].name;
  }
}

void run_candidates(const Case& one, const CandidateCheck& check, std::size_t of_tilings,
                    scheduler::OpenSizes open_sizes) {
  const Instruction& instruction = one.program.instructions[0];
  const cuda::Context context(0);
  cuda::GpuJitContext jit(context);
  const cuda::Lowering lowering{jit, instruction, options_of(one, open_sizes)};
  // The cases are chosen for Hopper. Other cards have fewer kernels, and fuse less.
  const bool is_hopper = jit.card().has_warp_groups();
  if (!is_hopper && is_compound(instruction) &&
      !cuda::runs_compound(jit.card(), instruction, lowering.options))
    return;
  const auto candidates = cuda::candidates_for(lowering);
  ASSERT_GE(candidates.size(), is_hopper ? 3 : 1);

  std::vector<cuda::Candidate> tried;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const std::string& name = candidates[i].name;
    const bool is_tiling = name.starts_with("tiled:") || name.starts_with("pipelined:") ||
                           name.starts_with("persistent:") || name.starts_with("matvec:") ||
                           name.starts_with("blocks:");
    if (i % of_tilings == 0 || !is_tiling) tried.push_back(candidates[i]);
  }
  run_each(tried, one, context, jit, check);
}

void run_on_one_multiprocessor(const Case& one,
                               std::vector<cuda::Candidate> (*list)(const cuda::Lowering&),
                               const CandidateCheck& check) {
  const cuda::Context context(0);
  OneMultiprocessor jit(context);
  const cuda::Lowering lowering{jit, one.program.instructions[0], options_of(one, {})};
  run_each(list(lowering), one, context, jit, check);
}

}  // namespace braid::testing
