#include "cli/test_data.h"

#include <braid/engine/tensor_file.h>
#include <braid/ir/error.h>

#include <fmt/core.h>

#include <algorithm>

#include "common/console.h"

namespace braid::apps {
namespace {

namespace fs = std::filesystem;

NamedArrays read_numbered(const fs::path& set, std::string_view kind,
                          const std::vector<std::string>& names) {
  std::vector<Array> in_order;
  NamedArrays named;
  const auto next_file = [&] { return set / fmt::format("{}_{}.pb", kind, in_order.size()); };
  while (fs::exists(next_file())) {
    const StoredTensor tensor = read_tensor(next_file());
    named[tensor.name] = tensor.value;
    in_order.push_back(tensor.value);
  }
  const auto is_stored = [&](const std::string& name) { return named.contains(name); };
  if (named.size() == in_order.size() && std::ranges::all_of(names, is_stored)) return named;
  if (in_order.size() != names.size()) {
    refuse("{} has {} {} files, but the model has {} {}s", set.string(), in_order.size(), kind,
           names.size(), kind);
  }
  named.clear();
  for (std::size_t i = 0; i < names.size(); ++i) named[names[i]] = in_order[i];
  return named;
}

/// ONNX 1.12's test data holds the bits of bfloat16 tensors as uint16.
void restore_bfloat16(Array& stored, DType declared) {
  if (stored.dtype() != DType::UInt16 || declared != DType::BFloat16) return;
  const Array restored({declared, stored.shape()});
  std::ranges::copy(stored.bytes(), restored.bytes().begin());
  stored = restored;
}

}  // namespace

bool is_folder(const fs::path& path) {
  std::error_code left_for_the_reader;
  return is_directory(path, left_for_the_reader);
}

bool is_data_set(const fs::path& path) {
  return path.filename().string().starts_with("test_data_set_") && is_folder(path);
}

std::vector<fs::path> data_sets_in(const fs::path& folder) {
  std::vector<fs::path> sets;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (is_data_set(entry)) sets.push_back(entry.path());
  }
  if (sets.empty()) {
    refuse("{}: {}", folder.string(), error ? error.message() : "it has no test_data_set_N folder");
  }
  std::ranges::sort(sets, {},
                    [](const fs::path& set) { return std::pair(set.native().size(), set); });
  return sets;
}

NamedArrays read_set_inputs(const fs::path& set, const Model& model) {
  NamedArrays inputs = read_numbered(set, "input", model.input_names());
  const auto is_uint16 = [](const auto& input) { return input.second.dtype() == DType::UInt16; };
  if (std::ranges::none_of(inputs, is_uint16)) return inputs;
  try {
    for (const auto& [name, example] : model.random_inputs()) {
      restore_bfloat16(inputs.at(name), example.dtype());
    }
  } catch (const InputError&) {
    // A model with open sizes gives no examples, and takes its inputs as they are.
  }
  return inputs;
}

std::vector<Array> read_set_outputs(const fs::path& set, const Model& model,
                                    const std::vector<Array>& results) {
  const std::vector<std::string> names = model.output_names();
  const NamedArrays named = read_numbered(set, "output", names);
  if (named.size() > names.size()) refuse("{} has more outputs than the model", set.string());
  std::vector<Array> outputs;
  for (std::size_t i = 0; i < names.size(); ++i)
    restore_bfloat16(outputs.emplace_back(named.at(names[i])), results[i].dtype());
  return outputs;
}

}  // namespace braid::apps
