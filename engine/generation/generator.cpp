#include <braid/engine/generation/generator_parts.h>
#include <braid/engine/generation/token_program.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <random>
#include <utility>

namespace braid {
namespace {

void check(const GenerationSettings& settings) {
  BRAID_REQUIRE(settings.max_new_tokens >= 0, "max_new_tokens cannot be {}",
                settings.max_new_tokens);
  BRAID_REQUIRE(std::isfinite(settings.temperature) && settings.temperature >= 0,
                "the temperature cannot be {}", settings.temperature);
  BRAID_REQUIRE(settings.top_k >= 0, "top_k cannot be {}", settings.top_k);
  BRAID_REQUIRE(settings.top_p > 0 && settings.top_p <= 1,
                "top_p must be above 0 and at most 1, not {}", settings.top_p);
}

NamedArrays sampling_inputs(const GenerationSettings& settings) {
  std::random_device entropy;
  const std::uint64_t seed =
      settings.seed ? *settings.seed : std::uniform_int_distribution<std::uint64_t>()(entropy);
  return {{generation::settings_input,
           Array::from_doubles(
               {DType::Float32, {3}},
               {settings.temperature, static_cast<double>(settings.top_k), settings.top_p})},
          {generation::seed_input,
           Array::from_integers({DType::Int64, {1}}, {static_cast<std::int64_t>(seed)})}};
}

}  // namespace

/// A token's *position* is the number of tokens before it, which is how many rows the caches have
/// once it has been drawn.
class Generation::Loop {
 public:
  Loop(std::shared_ptr<Generator::Parts> generator, Tokens prompt,
       const GenerationSettings& settings, NamedArrays inputs)
      : generator_(std::move(generator)),
        source_(*generator_->source),
        inputs_(std::move(inputs)),
        encoder_(source_.arrange(prompt, inputs_)),
        stop_tokens_(settings.stop_tokens.value_or(source_.stop_tokens)),
        left_(settings.max_new_tokens),
        position_(std::ssize(prompt)) {
    BRAID_REQUIRE(!prompt.empty(), "the prompt needs at least one token");
    check_tokens(prompt, source_.vocabulary);
    BRAID_REQUIRE(fits(position_), "the prompt has {} tokens, but the model reads at most {}",
                  position_, *source_.context);
    inputs_["tokens"] = Array::from_integers({DType::Int64, {position_}}, prompt);
    inputs_.merge(sampling_inputs(settings));
  }

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() { finish(); }

  std::optional<std::int64_t> next() {
    if (left_ == 0) return std::nullopt;
    std::int64_t token = 0;
    try {
      check_interrupt();
      memory_ ? keep_running() : run_prompt();
      token = memory_->read_token(position_);
    } catch (...) {
      left_ = 0;
      memory_.reset();
      throw;
    }
    ++position_;
    if (--left_ == 0 || std::ranges::count(stop_tokens_, token) > 0) finish();
    return token;
  }

 private:
  [[nodiscard]] bool fits(std::int64_t position) const {
    return position <= source_.context.value_or(INT64_MAX);
  }

  void use(Generator::Parts::Choice choice) {
    instance_ = &memory_->instance_for(choice.plan);
    memory_->capacity = choice.call.capacity;
    current_ = std::move(choice);
  }

  void run_prompt() {
    memory_ = generator_->take_memory();
    memory_->reset();
    use(generator_->prompt_plan(position_, memory_->capacity, encoder_));
    encoder_ = source_.sizes_after(current_.plan->plan.program());
    static_cast<void>(instance_->runner.run(instance_->in_order(std::exchange(inputs_, {}))));
    memory_->mark(started_ = position_);
  }

  /// Starts the step for the wanted token, unless that is under way, and on a GPU the one after it.
  /// So the device has work while the host deals with a token.
  void keep_running() {
    if (started_ < position_) {
      if (!fits(position_))
        fail<RunError>("the model reads at most {} tokens, so it can give no more",
                       *source_.context);
      if (started_ > current_.call.rows.most)
        use(generator_->step_plan(started_, memory_->capacity, encoder_));
      start_step();
    }
    const bool runs_ahead =
        !generator_->is_on_host || current_.plan->plan.options().mode == Mode::Graph;
    if (runs_ahead && left_ > 1 && started_ <= current_.call.rows.most) start_step();
  }

  void start_step() {
    const InterruptScopeGuard no_scope(nullptr);  // To be interrupted, a run saves all its state.
    instance_->runner.start_bound();
    memory_->mark(++started_);
  }

  void finish() noexcept {
    left_ = 0;
    if (!memory_) return;
    try {
      memory_->synchronize();
      generator_->give_back(std::move(memory_));
    } catch (const std::exception&) {
      memory_.reset();  // Only a step whose token nobody wants has failed.
    }
  }

  std::shared_ptr<Generator::Parts> generator_;
  const DecoderSource& source_;
  NamedArrays inputs_;  ///< Of the prompt's plan.
  Dims encoder_;
  Tokens stop_tokens_;
  std::int64_t left_;
  std::int64_t position_;     ///< Of the token that `next` gives.
  std::int64_t started_ = 0;  ///< The position of the latest token whose run has been started.
  std::unique_ptr<GenerationMemory> memory_;
  Generator::Parts::Choice current_;
  Instance::Parts* instance_ = nullptr;
};

Generation::Generation(std::unique_ptr<Loop> loop) : loop_(std::move(loop)) {}
Generation::Generation(Generation&& other) noexcept = default;
Generation& Generation::operator=(Generation&& other) noexcept = default;
Generation::~Generation() = default;

std::optional<std::int64_t> Generation::next() { return loop_->next(); }

Tokens Generation::rest() {
  Tokens tokens;
  while (const std::optional<std::int64_t> token = next()) tokens.push_back(*token);
  return tokens;
}

Generator::Generator(const std::filesystem::path& source, Options options) {
  std::unique_ptr<DecoderSource> decoder = exported_decoder(source, options);
  parts_ = std::make_shared<Parts>(std::move(decoder), std::move(options));
}

Generator::Generator(Decoder decoder, Options options)
    : parts_(std::make_shared<Parts>(written_decoder(std::move(decoder)), std::move(options))) {}

Generation Generator::generate(Tokens prompt, const GenerationSettings& settings,
                               NamedArrays inputs) const {
  check(settings);
  GenerationSettings seeded = settings;
  if (!seeded.seed) seeded.seed = parts_->plans.options.seed;
  return Generation(
      std::make_unique<Generation::Loop>(parts_, std::move(prompt), seeded, std::move(inputs)));
}

Plan Generator::latest_plan() const {
  std::optional<Plan> plan = parts_->latest_plan();
  BRAID_REQUIRE(plan, "there is no plan until a token has been generated");
  return *std::move(plan);
}

CacheUsage Generator::cache_usage() const { return parts_->plans.runtime->cache.usage(); }

}  // namespace braid
