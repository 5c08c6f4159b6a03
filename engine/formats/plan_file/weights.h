#pragma once

// The weights of a plan file. Their file is named after their digest and written first, so the one
// rename of the plan's text replaces both, and a crash never leaves it with the wrong weights.

#include <braid/engine/tensor_file.h>

#include <filesystem>
#include <map>
#include <string>

namespace braid::plan_file {

/// Collects the weights of the plans that are being saved.
class WeightStore {
 public:
  /// Gives the key. Equal values are kept once, even across plans.
  std::string add(const std::string& name, const Array& value);

  /// Empty if there are no weights.
  [[nodiscard]] std::string digest() const;

  [[nodiscard]] const TensorArchive& archive() const { return archive_; }

 private:
  TensorArchive archive_;
  std::map<std::string, std::string> digests_;      ///< By key.
  std::multimap<std::string, std::string> keys_;    ///< By digest.
  std::map<const std::byte*, std::string> stored_;  ///< Keys, by the address of their values.
};

/// PLAN.DIGEST.safetensors
[[nodiscard]] std::filesystem::path weights_path(const std::filesystem::path& plan,
                                                 const std::string& digest);

/// `weights_path`, or else a neighbour's file with that digest, so that a plan can be copied,
/// renamed or linked to alone. Throws InputError if there is none.
[[nodiscard]] std::filesystem::path find_weights(const std::filesystem::path& plan,
                                                 const std::string& digest);

/// Writes to `weights_path`. So that a private plan stays private, a new file has the permissions
/// of the plan's earlier weights, or else of the plan.
void write_weights(const std::filesystem::path& plan, const WeightStore& weights,
                   const std::string& earlier_digest);

/// Throws InputError if they are missing or changed.
[[nodiscard]] TensorArchive read_weights(const std::filesystem::path& plan,
                                         const std::string& digest);

}  // namespace braid::plan_file
