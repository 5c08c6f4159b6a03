#include <braid/cpu/cores.h>
#include <braid/cpu/device.h>
#include <braid/cpu/kernel.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/huge_pages.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/limits.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/indexing.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <new>
#include <utility>
#include <vector>

namespace braid::cpu {
namespace {

using scheduler::Buffer;
using scheduler::Event;

Buffer allocate_aligned(std::size_t bytes) {
  static constexpr std::align_val_t alignment{scheduler::alignment};
  void* memory =
      limits::fits_in_memory(bytes) ? ::operator new(bytes, alignment, std::nothrow) : nullptr;
  if (memory == nullptr) fail<RunError>("cannot allocate {} bytes of host memory", bytes);
  prefer_huge_pages(memory, bytes);
  return {static_cast<std::byte*>(memory), [](std::byte* p) { ::operator delete(p, alignment); }};
}

void run_kernel(const Kernel& kernel, const Arguments& arguments) {
  // The very shortest would feel the check, and a million of them are over in a second.
  if (kernel.cost_us >= 1) check_interrupt();
  kernel.run(arguments);
}

/// Work in the order of its submission, which satisfies every wait among the streams.
class Graph final : public scheduler::Graph {
 public:
  void add(std::function<void()> step) { steps_.push_back(std::move(step)); }

  void launch(scheduler::Stream& /*stream*/) override { run(); }

  void run() const {
    for (const auto& step : steps_) step();
  }

 private:
  std::vector<std::function<void()>> steps_;
};

/// Takes this thread's work, in place of the streams, for as long as it lives.
class Capture {
 public:
  explicit Capture(Graph& graph) : outer_(std::exchange(current, &graph)) {}
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { current = outer_; }

  static inline thread_local Graph* current = nullptr;

 private:
  Graph* outer_;
};

class Stream final : public scheduler::Stream {
 public:
  void launch(const scheduler::Kernel& lowered, const Arguments& arguments) override {
    const auto& kernel = static_cast<const Kernel&>(lowered);
    if (Capture::current == nullptr) return run_kernel(kernel, arguments);
    std::vector<std::byte*> operands(arguments.operands.begin(), arguments.operands.end());
    Capture::current->add([&kernel, arguments, operands = std::move(operands)] {
      run_kernel(kernel, {operands, arguments.scratch, arguments.fault});
    });
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    if (bytes > 0) submit([=] { std::memmove(to, from, bytes); });
  }

  void clear(std::byte* memory, std::size_t bytes) override {
    if (bytes > 0) submit([=] { std::memset(memory, 0, bytes); });
  }

  void add_conditional(const scheduler::Conditional& conditional,
                       scheduler::Stream& /*inner*/) override {
    std::vector<Graph> bodies(conditional.bodies.size());
    for (std::size_t i = 0; i < bodies.size(); ++i) {
      const Capture capture(bodies[i]);
      conditional.bodies[i]();
    }
    submit([flag = conditional.flag, bodies = std::move(bodies)] {
      if (bodies.size() == 2) return bodies[*flag != std::byte{0} ? 0 : 1].run();
      for (; *flag != std::byte{0}; check_interrupt()) bodies[0].run();
    });
  }

  // Whatever was submitted has finished, so there is never anything to wait for.
  void record(Event& /*event*/) override {}
  void wait(const Event& /*event*/) override {}
  void when_done(std::function<void(std::exception_ptr)> done) override { done(nullptr); }
  void synchronize() override {}

 private:
  template <class Step>
  static void submit(Step step) {
    if (Capture::current == nullptr) return step();
    Capture::current->add(step);
  }
};

std::string processor_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "Host processor";
}

scheduler::DeviceInfo survey() {
  // Few graphs are wider than this, and each further stream keeps more memory from being reused.
  constexpr int most_useful_threads = 16;
  const int cores = usable_cores();
  const int threads = std::min(cores, most_useful_threads);
  return {.name = "cpu",
          .description = fmt::format("{}, {} core{}, {}", processor_name(), cores,
                                     cores == 1 ? "" : "s", describe_vectors()),
          .is_host = true,
          .default_streams = threads,
          .default_threads = threads,
          .overheads = {.wait_us = 5}};
}

/// Whether the rows of a product's first factor and of its result can be used where they lie. The
/// weights are packed later, or else rearranged a block at a time.
bool works_in_place_on(const Instruction& product) {
  const auto is_matrix = [&](const View& view, bool may_be_transposed) {
    std::optional<View> rows = view;
    if (product.opcode == op::conv) {
      rows = reshape(select_axes(view, channels_last_order(view.rank())),
                     {view.size() / std::max<std::int64_t>(view.shape[1], 1), view.shape[1]});
    }
    const std::optional<BlasMatrix> matrix = rows ? as_blas_matrix(*rows) : std::nullopt;
    return matrix && (matrix->row_major || may_be_transposed);
  };
  return is_matrix(product.inputs[0], product.opcode == op::matmul) &&
         is_matrix(product.outputs[0], false) &&
         (product.inputs.size() <= residual_input ||
          is_matrix(product.inputs[residual_input], false));
}

class Device final : public scheduler::Device {
 public:
  [[nodiscard]] const scheduler::DeviceInfo& info() const override { return info_; }

  [[nodiscard]] bool runs_compound(const Instruction& instruction,
                                   const scheduler::KernelOptions& /*options*/) const override {
    return has_own_kernel(instruction);
  }

  [[nodiscard]] bool takes_layout(const Instruction& product,
                                  const scheduler::KernelOptions& /*options*/) override {
    return works_in_place_on(product);
  }

  std::shared_ptr<const scheduler::Kernel> lower(
      const Instruction& instruction, const scheduler::KernelOptions& /*options*/) override {
    KernelPointer kernel = make_kernel(instruction);
    kernel->share = 1.0 / info_.default_threads;
    return kernel;
  }

  Buffer allocate(std::size_t bytes, scheduler::Memory /*memory*/) override {
    return allocate_aligned(bytes);
  }

  [[nodiscard]] bool can_reach(const std::byte* pointer) const override {
    return pointer != nullptr;
  }

  std::unique_ptr<scheduler::Stream> create_stream(int /*priority_level*/) override {
    return std::make_unique<Stream>();
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<Event>(); }

  std::unique_ptr<scheduler::Graph> capture(scheduler::Stream& /*origin*/,
                                            const std::function<void()>& submit) override {
    auto graph = std::make_unique<Graph>();
    const Capture capture(*graph);
    submit();
    return graph;
  }

 private:
  scheduler::DeviceInfo info_ = survey();
};

class KernelEvaluator final : public Evaluator {
 public:
  void evaluate(const Instruction& instruction,
                std::span<std::byte* const> operands) const override {
    const auto is_empty = [](const View& view) { return view.size() == 0; };
    if (std::ranges::all_of(instruction.outputs, is_empty)) return;
    check_interrupt();
    const KernelPointer kernel = make_kernel(instruction);
    const Buffer scratch = allocate_aligned(kernel->scratch_bytes);
    scheduler::IndexFault fault;
    kernel->run({operands, scratch.get(), &fault});
    BRAID_REQUIRE(fault.raised == 0, "{}",
                  failure_of(instruction, fmt::format("index {} is out of range", fault.index)));
  }
};

}  // namespace

std::shared_ptr<scheduler::Device> make_device() { return std::make_shared<Device>(); }

const Evaluator& evaluator() {
  static const KernelEvaluator instance;
  return instance;
}

}  // namespace braid::cpu
