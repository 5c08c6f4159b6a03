#pragma once

// Token-by-token generation with a decoder, whose cache and latest token stay on the device.

#include <braid/engine/model.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace braid {

using Tokens = std::vector<std::int64_t>;

struct GenerationSettings {
  std::int64_t max_new_tokens = 64;
  double temperature = 0;  ///< 0 always takes the likeliest token.
  std::int64_t top_k = 0;  ///< Draws only from so many of the likeliest; 0 for all.
  double top_p = 1;        ///< And only from the fewest of those that have this much probability.
  std::optional<std::uint64_t> seed;  ///< By default `Options::seed`, or else a new one.
  std::optional<Tokens> stop_tokens;  ///< The model's own by default.
};

/// A decoder that is written in code.
struct Decoder {
  struct Sizes {
    std::int64_t tokens = 0;    ///< In this call: the prompt's, or 1.
    std::int64_t length = 0;    ///< The rows of each cache that it needs, the new ones included.
    std::int64_t capacity = 0;  ///< The rows of each cache.
  };

  /// The program takes "tokens", int64[tokens], and "position", an int64 scalar that counts the
  /// tokens before them. Its output "logits" ends with the scores for the next token. Its caches
  /// are state that starts as zeros, and keeps its elements when the capacity grows. One program
  /// serves many positions, so it must mask the rows that are not in use.
  std::function<Program(const Sizes& sizes)> write;

  std::optional<std::int64_t> context;     ///< The most tokens that it can read.
  std::optional<std::int64_t> vocabulary;  ///< For checking prompts.
  Tokens stop_tokens;
};

/// One sequence of new tokens. It has a cache of its own until it ends. One thread uses it at a
/// time.
class Generation {
 public:
  Generation(Generation&& other) noexcept;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// Waits for the next token. There is none after a stop token, after `max_new_tokens`, or after
  /// it has thrown. Throws RunError for a token that the model's context has no room for.
  [[nodiscard]] std::optional<std::int64_t> next();

  /// All that are left.
  [[nodiscard]] Tokens rest();

  class Loop;  ///< Opaque.

 private:
  friend class Generator;
  explicit Generation(std::unique_ptr<Loop> loop);

  std::unique_ptr<Loop> loop_;
};

/// A decoder with its plans. Any number of threads may generate with it at once.
class Generator {
 public:
  /// A decoder or an encoder-decoder as Optimum or ONNX Runtime's GenAI builder exports it: its
  /// folder, or one of its ONNX files.
  explicit Generator(const std::filesystem::path& source, Options options = {});
  explicit Generator(Decoder decoder, Options options = {});

  /// `inputs` are an encoder's. If that takes "input_ids" and they are not given, `prompt` is the
  /// encoder's too. Throws InputError for bad arguments. Nothing runs until the first `next`.
  [[nodiscard]] Generation generate(Tokens prompt, const GenerationSettings& settings = {},
                                    NamedArrays inputs = {}) const;

  /// The plan that made the latest token. Throws InputError if there has been none.
  [[nodiscard]] Plan latest_plan() const;

  [[nodiscard]] CacheUsage cache_usage() const;

  struct Parts;  ///< Opaque.

 private:
  std::shared_ptr<Parts> parts_;
};

}  // namespace braid
