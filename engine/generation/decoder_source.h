#pragma once

#include <braid/engine/generator.h>
#include <braid/engine/state/kept.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

namespace braid {

/// What one program of a decoder is for. A prompt is the call that starts from no rows.
struct DecoderCall {
  RowRange rows;
  std::int64_t capacity = 0;
  Dims encoder;  ///< The sizes that an encoder's inputs or results have.

  [[nodiscard]] bool is_prompt() const { return rows.most == 0; }
};

/// Where a Generator's programs come from. Any number of threads may ask it for them.
class DecoderSource {
 public:
  virtual ~DecoderSource() = default;

  /// The program takes "tokens", and a prompt's takes the encoder's inputs too. It gives "logits",
  /// and adds the tokens to `rows_state`. Throws InputError if one program cannot serve all the
  /// rows.
  [[nodiscard]] virtual Program write(const DecoderCall& call) const = 0;

  /// Turns a user's arguments into the decoder's prompt and the program's other inputs, and gives
  /// their sizes. Throws InputError if they do not fit.
  [[nodiscard]] virtual Dims arrange(Tokens& prompt, NamedArrays& inputs) const = 0;

  /// The sizes for the steps that follow this prompt's program.
  [[nodiscard]] virtual Dims sizes_after(const Program& /*prompt*/) const { return {}; }

  std::optional<std::int64_t> context;
  std::optional<std::int64_t> vocabulary;
  Tokens stop_tokens;
};

/// Throws InputError unless the model has each of them.
void check_tokens(const Tokens& tokens, std::optional<std::int64_t> vocabulary);

[[nodiscard]] std::unique_ptr<DecoderSource> written_decoder(Decoder decoder);
[[nodiscard]] std::unique_ptr<DecoderSource> exported_decoder(const std::filesystem::path& source,
                                                              const Options& options);

}  // namespace braid
