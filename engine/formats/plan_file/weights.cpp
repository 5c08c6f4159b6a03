#include <braid/engine/formats/plan_file/weights.h>
#include <braid/engine/formats/tensor_formats.h>
#include <braid/ir/digest.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

#include <optional>

namespace braid::plan_file {
namespace {

using Digests = std::map<std::string, std::string>;

std::string digest_of(const Array& value) {
  return to_string(value.type()) + digest(value.bytes());
}

std::string digest_of(const Digests& digests) {
  std::string all;
  for (const auto& [key, digest] : digests) all += fmt::format("{} {}\n", key, digest);
  return digest(all);
}

std::optional<std::filesystem::path> search_beside(const std::filesystem::path& plan,
                                                   const std::string& digest) {
  std::error_code error;
  if (exists(weights_path(plan, digest), error)) return weights_path(plan, digest);
  const std::string ending = weights_path({}, digest);
  for (const auto& entry :
       std::filesystem::directory_iterator(absolute(plan).parent_path(), error)) {
    if (entry.path().filename().string().ends_with(ending)) return entry.path();
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> search_weights(const std::filesystem::path& plan,
                                                    const std::string& digest) {
  if (auto found = search_beside(plan, digest)) return found;
  std::error_code error;
  const std::filesystem::path target = canonical(plan, error);
  return error ? std::nullopt : search_beside(target, digest);
}

}  // namespace

std::string WeightStore::add(const std::string& name, const Array& value) {
  // The plans of a model share their weights, which need not be read again for each.
  const auto same = stored_.find(value.bytes().data());
  if (same != stored_.end() && archive_.tensors.at(same->second).type() == value.type())
    return same->second;
  const std::string digest = digest_of(value);
  for (auto [alike, end] = keys_.equal_range(digest); alike != end; ++alike) {
    if (archive_.tensors.at(alike->second) == value) return alike->second;
  }
  std::string key = name;
  for (int number = 2; digests_.contains(key) || key == "__metadata__"; ++number) {
    key = fmt::format("{} ({})", name, number);
  }
  archive_.tensors[key] = value;
  digests_[key] = digest;
  keys_.emplace(digest, key);
  stored_.emplace(value.bytes().data(), key);
  return key;
}

std::string WeightStore::digest() const { return digests_.empty() ? "" : digest_of(digests_); }

std::filesystem::path weights_path(const std::filesystem::path& plan, const std::string& digest) {
  return fmt::format("{}.{}.safetensors", plan.string(), digest);
}

std::filesystem::path find_weights(const std::filesystem::path& plan, const std::string& digest) {
  if (const auto found = search_weights(plan, digest)) return *found;
  fail("its weights are missing; they belong beside it, in {}",
       weights_path(plan, digest).filename().string());
}

void write_weights(const std::filesystem::path& plan, const WeightStore& weights,
                   const std::string& earlier_digest) {
  BRAID_REQUIRE(!files::is_stream(plan),
                "{} is not a file, so the plan's weights cannot lie beside it", plan.string());
  const std::filesystem::path path = weights_path(plan, weights.digest());
  const auto earlier = earlier_digest.empty() ? std::nullopt : search_weights(plan, earlier_digest);
  files::naming(path,
                [&] { files::write_archive(path, weights.archive(), earlier.value_or(plan)); });
}

TensorArchive read_weights(const std::filesystem::path& plan, const std::string& digest) {
  const std::filesystem::path path = find_weights(plan, digest);
  TensorArchive archive = read_safetensors(path);
  Digests digests;
  for (const auto& [key, value] : archive.tensors) digests[key] = digest_of(value);
  BRAID_REQUIRE(digest_of(digests) == digest, "{} has changed since the plan was saved",
                path.string());
  return archive;
}

}  // namespace braid::plan_file
