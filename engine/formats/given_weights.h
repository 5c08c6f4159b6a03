#pragma once

#include <braid/ir/training/fit.h>

#include <filesystem>
#include <functional>
#include <string_view>

namespace braid {

/// The parameters of a file, which replace a model's own in its program for each shape.
class GivenWeights {
 public:
  GivenWeights(std::filesystem::path file, std::function<void(std::string_view)> on_missing);

  [[nodiscard]] const training::Snapshot& values() const { return values_; }

  /// Throws InputError, naming the file, if they do not fit.
  [[nodiscard]] training::Fitted fit_to(const Program& program);
  [[nodiscard]] Program put_into(const Program& program);

 private:
  std::filesystem::path file_;
  training::Snapshot values_;
  training::SavedBy saved_by_;
  std::function<void(std::string_view)> on_missing_;  ///< Empty once it has been told.
};

}  // namespace braid
