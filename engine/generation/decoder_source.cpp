#include <braid/engine/generation/decoder_source.h>
#include <braid/ir/functions.h>
#include <braid/ir/link.h>
#include <braid/ir/require.h>

#include <utility>

namespace braid {
namespace {

class WrittenDecoder final : public DecoderSource {
 public:
  explicit WrittenDecoder(Decoder decoder) : write_(std::move(decoder.write)) {
    BRAID_REQUIRE(write_, "the decoder has no function to write its programs");
    context = decoder.context;
    vocabulary = decoder.vocabulary;
    stop_tokens = std::move(decoder.stop_tokens);
  }

  [[nodiscard]] Program write(const DecoderCall& call) const override {
    Program program = write_({call.rows.added, call.rows.most + call.rows.added, call.capacity});
    for (const char* name : {"tokens", "position"}) {
      BRAID_REQUIRE(
          find_tensor(program, Role::Input, name) != nullptr && program.inputs.size() == 2,
          "a decoder's program must have just the inputs 'tokens' and 'position'");
    }
    return counting_rows(std::move(program), "position", call.rows.added);
  }

  [[nodiscard]] Dims arrange(Tokens& /*prompt*/, NamedArrays& inputs) const override {
    BRAID_REQUIRE(inputs.empty(), "the model has no encoder to take the input '{}'",
                  inputs.begin()->first);
    return {};
  }

 private:
  std::function<Program(const Decoder::Sizes&)> write_;
};

}  // namespace

void check_tokens(const Tokens& tokens, std::optional<std::int64_t> vocabulary) {
  for (const std::int64_t token : tokens) {
    BRAID_REQUIRE(token >= 0, "a token cannot be {}", token);
    BRAID_REQUIRE(!vocabulary || token < *vocabulary,
                  "there is no token {}; the model has those from 0 to {}", token, *vocabulary - 1);
  }
}

std::unique_ptr<DecoderSource> written_decoder(Decoder decoder) {
  return std::make_unique<WrittenDecoder>(std::move(decoder));
}

}  // namespace braid
