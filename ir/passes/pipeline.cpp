#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/require.h>

namespace braid::passes {

Program optimize(Program program, const Settings& settings, const Evaluator& evaluator) {
  const auto apply = [&](auto pass, const auto&... arguments) {
    program = pass(std::move(program), arguments...);
  };
  const auto tidy = [&] {
    apply(remove_unused);
    apply(fold_constants, evaluator);
    apply(remove_unused);
  };

  tidy();
  if (settings.fuse) {
    apply(forward_copies);
    apply(share_duplicates);
    apply(fuse_epilogues);
    tidy();  // Weights are scaled before they are narrowed, so that they are rounded only once.
  }
  if (settings.narrow_to) apply(narrow_precision, *settings.narrow_to);
  apply(choose_layouts);
  tidy();
  if (settings.fuse) {
    apply(fuse_elementwise);
    apply(remove_unused);
  }

  try {
    validate(program);
  } catch (const InputError& error) {
    fail<VerificationError>("a pass broke the program, which is a bug in Braid: {}", error.what());
  }
  return program;
}

}  // namespace braid::passes
