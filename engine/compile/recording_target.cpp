#include <braid/engine/compile/costs_lookup.h>
#include <braid/engine/compile/recording_target.h>
#include <braid/engine/options.h>
#include <braid/ir/digest.h>
#include <braid/ir/operator.h>

namespace braid {
namespace {

std::string compound_question(const Instruction& instruction) {
  return digest("compound " + signature_of(instruction));
}

std::string layout_question(const Instruction& product) {
  return digest("layout " + signature_of(product));
}

/// That a product has a kernel does not mean that one with a prologue has.
std::pair<std::string_view, bool> kind_of(std::string_view signature) {
  return {without_attributes(signature), signature.find(" prologue") != signature.npos};
}

std::string cores_question(int cores) { return digest("cores " + std::to_string(cores)); }

}  // namespace

int RecordingTarget::cores() const {
  const int cores = target_.cores();
  if (cores > 0) accepted_.insert(cores_question(cores));
  return cores;
}

bool RecordingTarget::runs_compound(const Instruction& instruction) const {
  const bool accepts = target_.runs_compound(instruction);
  if (accepts) accepted_.insert(compound_question(instruction));
  return accepts;
}

bool RecordingTarget::takes_layout(const Instruction& product) const {
  const bool accepts = target_.takes_layout(product);
  if (accepts) accepted_.insert(layout_question(product));
  return accepts;
}

void SavedTarget::add(const SavedProgram& saved, bool has_changed) {
  accepted_.insert(saved.accepted.begin(), saved.accepted.end());
  if (!has_changed) return;
  for (const SavedKernel& kernel : saved.kernels) kernels_.insert(kind_of(kernel.signature));
}

int SavedTarget::cores() const {
  if (is_gpu_) return 0;
  for (int cores = Options::most_threads; cores > 0; --cores) {
    if (accepted_.contains(cores_question(cores))) return cores;
  }
  return threads_;  // A file need not record them.
}

bool SavedTarget::runs_compound(const Instruction& instruction) const {
  if (accepted_.contains(compound_question(instruction))) return true;
  // The CPU can run any compound instruction. A GPU must have the kernel.
  return is_gpu_ && kernels_.contains(kind_of(signature_of(instruction))) &&
         (!runner_.is_gpu() || runner_.runs_compound(instruction));
}

bool SavedTarget::takes_layout(const Instruction& product) const {
  return accepted_.contains(layout_question(product));
}

}  // namespace braid
