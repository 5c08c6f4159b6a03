#pragma once

#include <braid/engine/state/kept.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace braid {

/// What `Options::state` says of one model's inputs and outputs.
class StateBindings {
 public:
  /// Throws InputError if a name matches nothing, or a state's shape cannot be told.
  StateBindings(const Options& options, std::vector<Port> inputs, const std::vector<Port>& outputs);

  [[nodiscard]] const std::vector<Kept>& kept() const { return kept_; }
  [[nodiscard]] bool grows() const { return grows_; }

  /// The other inputs that seem to be as much longer as the state is, such as an attention mask,
  /// with that axis. A wrong guess costs only time.
  [[nodiscard]] const std::map<std::string, std::int64_t>& growing_inputs() const {
    return growing_inputs_;
  }

  /// The types with which the state starts, for a call with these other inputs.
  [[nodiscard]] InputTypes first_types(const InputTypes& given) const;

  /// The rows of the first reserve, for those types.
  [[nodiscard]] std::int64_t first_capacity(const InputTypes& types) const;

 private:
  /// An axis of another input.
  struct Place {
    std::string input;
    std::size_t axis;
  };

  void bind(const Port& port, const std::string& output, const std::vector<Port>& others);
  void find_growing_inputs(const std::vector<Port>& others);

  std::int64_t capacity_;
  std::vector<Kept> kept_;
  std::vector<Port> ports_;                            ///< One for each of those.
  std::map<std::string, Place, std::less<>> sources_;  ///< Of the open sizes that do not grow.
  std::map<std::string, std::int64_t> growing_inputs_;
  bool grows_ = false;
};

}  // namespace braid
