#pragma once

// A weight is an Array with an identity, whose elements never change. It remembers what has been
// derived from it, so the program for a new size finds the passes' results without touching a byte.
// Only identities are remembered: elements are freed with the last array that has them, and are
// made again if they are ever read. All of this is safe from many threads.

#include <braid/ir/program.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace braid {

/// An array of up to this size is known by its contents, and is never a weight.
constexpr std::size_t small_constant_bytes = 256;

/// `value` with an identity, unless it has one. Its copies share that.
[[nodiscard]] Array as_weight(Array value);

/// No other weight will ever have the same. Nothing for a plain array.
[[nodiscard]] std::optional<std::uint64_t> weight_id(const Array& array);

class WeightRecord;

/// A weight that can be read again, and so is in memory only while an array uses it.
class StoredWeight {
 public:
  /// `value` is kept for the first user.
  StoredWeight(Array value, std::function<Array()> read);

  /// `read` is called, and may throw, only when the elements are used.
  [[nodiscard]] Array value() const;

 private:
  TensorType type_;
  std::function<Array()> read_;
  std::shared_ptr<WeightRecord> record_;
};

using Derivation = std::function<Array(std::span<const Array> sources)>;

/// `make(sources)`, which must be of this `type`. `recipe` spells all else that it depends on. If
/// the sources are weights, apart from short plain ones, then so is the result, and after the first
/// time `make` is called only when elements are wanted that no array has any more.
[[nodiscard]] Array derive(const std::string& recipe, std::vector<Array> sources,
                           const TensorType& type, Derivation make);

/// `value.converted(dtype)`, derived.
[[nodiscard]] Array derive_converted(const Array& value, DType dtype);

/// Gives the program plain arrays, so that it no longer depends on a file.
void load_weights(Program& program);

}  // namespace braid
