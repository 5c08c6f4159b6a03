#pragma once

// What can be proved of values that come from norms and constants, whatever the inputs are. Unlike
// ranges.h, this never guesses.

#include <braid/ir/passes/rewrite.h>

#include <map>
#include <optional>

namespace braid::passes {

class NormBounds {
 public:
  explicit NormBounds(const Rewrite& rewrite) : rewrite_(rewrite) {}

  /// No element is larger in size, unless a norm has given it NaN. Infinite if nothing is known.
  [[nodiscard]] double largest(const View& view) { return bound(view, 0).largest; }

  /// For a bounded view, the row of a product's first factor that each of its own rows is made
  /// from. A row is then all finite if that one is, and otherwise has no finite element.
  [[nodiscard]] std::optional<View> source_rows(const View& view);

 private:
  struct Bound {
    double largest;
    bool has_norm;  ///< Without one behind it, a bounded value is always finite.
  };

  Bound bound(const View& view, int depth);
  double bound_result(const Instruction& writer, int depth);
  double mean_size(const View& rows, int depth, int most_steps);
  std::optional<View> common_rows(const std::vector<View>& views);

  const Rewrite& rewrite_;
  std::map<TensorId, Bound> known_;
};

}  // namespace braid::passes
