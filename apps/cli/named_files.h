#pragma once

// Fills a command's FileRecord, which refuses a write that would lose a file.

#include <braid/engine/config.h>

#include <filesystem>

#include "cli/commands.h"

namespace braid::apps {

/// Adds to `config.options.files` what `source` and the flags name, and the plan and the reports
/// that are asked for. A command adds any other file that it writes before it starts to work.
void record_named_files(Config& config, const std::filesystem::path& source,
                        const Request& request);

/// Opens the model, or a test-data folder's, to learn which files hold its weights.
void keep_model_files(FileRecord& record, const std::filesystem::path& model);

/// Makes the file's folder. Throws InputError if the file could not be written there.
void prepare_to_write(const std::filesystem::path& file);

}  // namespace braid::apps
