#include <braid/ir/onnx/stages/progress.h>
#include <braid/ir/require.h>

namespace braid::onnx_import {

Array NodeProgress::known(const Value& value) {
  const std::size_t question = questions_++;
  if (value.view().size() == 0 || known_.is_constant(value)) return known_.evaluate(value);
  std::string name = fmt::format("{} (size {})", label_, question);
  if (const std::optional<Value> answer = find_(name)) return known_.evaluate(*answer);
  wanted_ = Named{std::move(name), value};
  fail<DependsOnDataError>("it needs a size that the run computes");
}

std::vector<Value> NodeProgress::once(const std::function<std::vector<Value>()>& compute) {
  const auto name_of = [&](std::size_t part) { return fmt::format("{} (part {})", label_, part); };
  std::vector<Value> values;
  while (const std::optional<Value> value = find_(name_of(values.size()))) values.push_back(*value);
  if (values.empty()) {
    values = compute();
    for (std::size_t i = 0; i < values.size(); ++i) computed_.push_back({name_of(i), values[i]});
  }
  // Later questions keep their names, whether or not `compute` has asked any.
  label_ += "'";
  questions_ = 0;
  return values;
}

std::vector<Value> computed_once(const Call& call,
                                 const std::function<std::vector<Value>()>& compute) {
  NodeProgress* progress = call.scope().progress();
  return progress != nullptr ? progress->once(compute) : compute();
}

}  // namespace braid::onnx_import
