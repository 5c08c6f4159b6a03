#include "cli/policy_library.h"

#include <braid/ir/error.h>

#include <dlfcn.h>

namespace braid::apps {

void load_policies(const std::filesystem::path& path, Policies& policies) {
  // A bare name would be looked for among the system's libraries.
  void* library = dlopen(absolute(path).c_str(), RTLD_NOW);
  if (library == nullptr) throw InputError(std::string("--policy-library: ") + dlerror());
  auto* add = reinterpret_cast<void (*)(Policies&)>(dlsym(library, "braid_add_policies"));
  if (add == nullptr) {
    throw InputError(path.string() +
                     R"( has no `extern "C" void braid_add_policies(braid::Policies&)`)");
  }
  add(policies);
}

}  // namespace braid::apps
