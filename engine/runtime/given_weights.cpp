#include <braid/engine/checkpoint.h>
#include <braid/engine/runtime/given_weights.h>
#include <braid/ir/require.h>

#include <utility>

namespace braid {

GivenWeights::GivenWeights(std::filesystem::path file,
                           std::function<void(std::string_view)> on_missing)
    : file_(std::move(file)),
      contents_(read_weights_file(file_)),
      on_missing_(std::move(on_missing)) {}

training::Fitted GivenWeights::fit_to(const Program& program) {
  training::Fitted fitted;
  try {
    fitted = training::fit(program, contents_.values, contents_.saved_by);
  } catch (const InputError& error) {
    fail("{} does not fit the model: {}", file_.string(), error.what());
  }
  if (on_missing_ && !fitted.missing.empty()) {
    std::exchange(on_missing_, nullptr)(
        fmt::format("{} has no value for {} of the model's weights, such as '{}'", file_.string(),
                    fitted.missing.size(), fitted.missing[0]));
  }
  return fitted;
}

Program GivenWeights::put_into(const Program& program) {
  training::Fitted fitted = fit_to(program);
  return training::with_values(std::move(fitted.program), fitted.snapshot);
}

training::Snapshot read_weights_for(const Program& model, const std::filesystem::path& path,
                                    std::function<void(std::string_view)> on_missing) {
  validate(model);
  return GivenWeights(path, std::move(on_missing)).fit_to(model).snapshot;
}

}  // namespace braid
