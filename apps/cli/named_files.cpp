#include "cli/named_files.h"

#include <braid/ir/error.h>

#include <unistd.h>

#include <cerrno>

#include "cli/test_data.h"

namespace braid::apps {
namespace {

namespace fs = std::filesystem;

/// A model's file, or the model and every data set of a test-data folder.
void keep_source(FileRecord& record, const fs::path& path) {
  if (!is_folder(path)) return record.keep(FileRole::Model, path);
  record.keep(FileRole::Model, path / "model.onnx");
  std::error_code left_for_the_reader;
  for (const fs::directory_entry& set : fs::directory_iterator(path, left_for_the_reader)) {
    if (!is_data_set(set)) continue;
    for (const fs::directory_entry& file : fs::directory_iterator(set, left_for_the_reader)) {
      if (file.path().extension() == ".pb") record.keep(FileRole::TestData, file);
    }
  }
}

}  // namespace

void record_named_files(Config& config, const fs::path& source, const Request& request) {
  FileRecord& record = config.options.files;
  if (const auto* model = std::get_if<fs::path>(&config.model)) keep_source(record, *model);
  record.keep(FileRole::Weights, config.weights);
  record.keep(FileRole::Costs, config.options.costs);
  if (config.train) record.keep(FileRole::Checkpoint, checkpoint_of(config, source));
  for (const std::string& library : request.policy_libraries)
    record.keep(FileRole::PolicyLibrary, library);
  // Only the model's names tell at which '=' the path starts, so each reading is kept.
  for (const std::string& input : request.inputs) {
    for (auto at = input.find('='); at != std::string::npos; at = input.find('=', at + 1))
      record.keep(FileRole::Input, input.substr(at + 1));
  }
  if (config.sweep) {
    for (const Sweep::Subject& subject : config.sweep->models) {
      if (const auto* model = std::get_if<fs::path>(&subject.model))
        keep_model_files(record, *model);
    }
  }

  record.write(FileRole::Plan, request.plan_file);
  request.report_files.add_to(record);
}

void keep_model_files(FileRecord& record, const fs::path& model) {
  keep_source(record, model);
  std::vector<fs::path> files;
  try {
    files = Model(is_folder(model) ? model / "model.onnx" : model).files();
  } catch (const Error&) {
    // The command reports this if it comes to use the model.
  }
  for (const fs::path& file : files) record.keep(FileRole::Model, file);
}

void prepare_to_write(const fs::path& file) {
  const fs::path folder = absolute(file).parent_path();
  std::error_code error;
  create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (error) refuse("cannot write {}: {}", file.string(), error.message());
}

}  // namespace braid::apps
