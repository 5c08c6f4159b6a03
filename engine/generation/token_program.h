#pragma once

// A decoder's program, made into one that goes from a token on the device to the next.

#include <braid/ir/program.h>

namespace braid::generation {

// A prompt's program takes "tokens" and these two, and leaves them in state for the steps.
inline constexpr const char* settings_input = "generation/settings";  ///< As `sample` takes them.
inline constexpr const char* seed_input = "generation/seed";

/// State, int64[2]: the two latest tokens, each at the parity of its position. So the host can read
/// one while the next is being made.
inline constexpr const char* drawn_state = "generation/drawn";

/// Neither has an output, and a step has no input.
[[nodiscard]] Program prompt_program(Program decoder);
[[nodiscard]] Program step_program(Program decoder);

}  // namespace braid::generation
