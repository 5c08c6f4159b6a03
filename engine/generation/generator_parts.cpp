#include <braid/engine/generation/generator_parts.h>
#include <braid/engine/generation/token_program.h>
#include <braid/engine/runtime/backends.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/state.h>

#include <algorithm>
#include <cstring>

namespace braid {
namespace {

constexpr std::int64_t default_capacity = 1024;

Dims key_of(const DecoderCall& call) {
  Dims key = call.encoder;
  key.insert({{capacity_key, call.capacity},
              {fewest_key, call.rows.fewest},
              {most_key, call.rows.most},
              {added_key, call.rows.added}});
  return key;
}

DecoderCall call_of(Dims key) {
  const auto take = [&](const char* name) { return key.extract(name).mapped(); };
  return {{take(fewest_key), take(most_key), take(added_key)}, take(capacity_key), key};
}

ProgramFamily family_of(const DecoderSource& source) {
  const auto write = [&source](const Dims& key) {
    const DecoderCall call = call_of(key);
    return call.is_prompt() ? generation::prompt_program(source.write(call))
                            : generation::step_program(source.write(call));
  };
  return {{{"tokens", DType::Int64, std::vector<Size>{1, "tokens"}}}, write};
}

Options checked(Options options) {
  BRAID_REQUIRE(options.state.empty(), "a generator finds its state itself, so give it none");
  return options;
}

}  // namespace

Instance::Parts& GenerationMemory::instance_for(const std::shared_ptr<CachedPlan>& plan) {
  if (scheduler::Workspace* workspace = caller_.workspace()) {
    const std::vector<Tensor> retyped = scheduler::retyped_state(*workspace, plan->plan.program());
    if (!retyped.empty()) caller_ = Caller(scheduler::copy_state(*workspace, retyped));
  }
  caller_.free_dropped_plans();
  Instance::Parts& instance = caller_.instance_for(plan);
  static_cast<void>(caller_.count_bytes_of(*plan));
  drawn_ = caller_.workspace()->find_state(generation::drawn_state)->memory.get();
  if (!device_) {
    device_ = caller_.workspace()->device();
    token_ = device_->allocate(sizeof(std::int64_t), scheduler::Memory::Host);
    for (auto& event : is_drawn_) event = device_->create_event();
    reader_ = device_->create_stream(caller_.workspace()->priority_level() + 1);
  }
  return instance;
}

void GenerationMemory::reset() {
  if (caller_.workspace() != nullptr) scheduler::reset_state(*caller_.workspace());
}

void GenerationMemory::mark(std::int64_t position) {
  caller_.workspace()->origin().record(*is_drawn_[position % 2]);
}

std::int64_t GenerationMemory::read_token(std::int64_t position) {
  std::int64_t token = 0;
  scheduler::issue_or_drain(*reader_, [&] {
    reader_->wait(*is_drawn_[position % 2]);
    reader_->copy(token_.get(), drawn_ + position % 2 * sizeof(token), sizeof(token));
  });
  reader_->synchronize();
  caller_.workspace()->faults().check();
  std::memcpy(&token, token_.get(), sizeof(token));
  return token;
}

Generator::Parts::Parts(std::unique_ptr<DecoderSource> decoder, Options options)
    : source(std::move(decoder)),
      plans(family_of(*source), checked(std::move(options)), {}),
      is_on_host(open_device(plans.options.device)->info().is_host),
      context_(source->context.value_or(INT64_MAX)),
      first_capacity_(plans.options.capacity > 0 ? plans.options.capacity : default_capacity) {}

Generator::Parts::Choice Generator::Parts::prompt_plan(std::int64_t tokens, std::int64_t capacity,
                                                       const Dims& encoder) {
  const std::int64_t needed = std::min(capacity_for(tokens + 1, first_capacity_), context_);
  return plan_for({{0, 0, tokens}, std::max(capacity, needed), encoder});
}

Generator::Parts::Choice Generator::Parts::step_plan(std::int64_t rows, std::int64_t capacity,
                                                     const Dims& encoder) {
  const RowRange range = range_around(rows, 1, first_capacity_, is_on_host, context_);
  capacity = std::max(capacity, range.most + 1);
  std::string refusal;
  std::unique_lock lock(mutex_, std::defer_lock);
  // A model that branches on its length mostly does so at a power of two.
  for (const RowRange& tried : {range, range_around(rows, 1, 1, is_on_host, range.most + 1)}) {
    const std::pair ends(tried.fewest, tried.most);
    lock.lock();
    const bool is_refused = refused_ranges_.contains(ends);
    lock.unlock();
    try {
      if (!is_refused) return plan_for({tried, capacity, encoder});
    } catch (const InputError& error) {
      refusal = error.what();
      const std::scoped_lock adding(mutex_);
      refused_ranges_.insert(ends);
    }
  }
  Choice exact = plan_for({{rows, rows, 1}, capacity, encoder});
  lock.lock();
  const bool is_news = !refusal.empty() && !std::exchange(has_warned_, true);
  lock.unlock();
  if (is_news && plans.options.on_warning) {
    plans.options.on_warning(
        "each new length of this decoder needs a plan of its own, which is slow, because of " +
        refusal);
  }
  return exact;
}

Generator::Parts::Choice Generator::Parts::plan_for(const DecoderCall& call) {
  std::shared_ptr<CachedPlan> plan = plans.compiled_for({key_of(call)}).cached;
  const std::scoped_lock lock(mutex_);
  latest_ = plan->plan;
  return {call, std::move(plan)};
}

std::unique_ptr<GenerationMemory> Generator::Parts::take_memory() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<GenerationMemory>();
  std::unique_ptr<GenerationMemory> memory = std::move(idle_.back());
  idle_.pop_back();
  return memory;
}

void Generator::Parts::give_back(std::unique_ptr<GenerationMemory> memory) {
  constexpr std::size_t most_idle = 8;
  const std::scoped_lock lock(mutex_);
  if (idle_.size() < most_idle) idle_.push_back(std::move(memory));
}

std::optional<Plan> Generator::Parts::latest_plan() {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

}  // namespace braid
