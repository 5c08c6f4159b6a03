#include <braid/engine/generator.h>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>

#include "bindings.h"
#include "callbacks.h"
#include "process.h"
#include "warnings.h"

namespace braid::python {
namespace {

using Call = nb::call_guard<EngineCall>;
using Held = Owned<Generator>;
using Limit = std::optional<std::int64_t>;

void make_from_function(Held* self, nb::callable build, Limit context, Limit vocabulary,
                        const Tokens& stop_tokens, const Options& options) {
  const auto write = [held = hold(std::move(build))](const Decoder::Sizes& sizes) {
    return in_python([&]() -> Program {
      const nb::object program = (*held)(sizes.tokens, sizes.length, sizes.capacity);
      return nb::cast<const Program&>(program);
    });
  };
  const EngineCall call;
  new (self) Held(Generator({write, context, vocabulary, stop_tokens}, with_warnings(options)));
}

Owned<Generation> generate(const Held& generator, const Tokens& prompt, const NamedArrays& inputs,
                           std::int64_t max_new_tokens, double temperature, std::int64_t top_k,
                           double top_p, std::optional<std::uint64_t> seed,
                           const std::optional<Tokens>& stop_tokens) {
  return Owned(generator->generate(
      prompt, {max_new_tokens, temperature, top_k, top_p, seed, stop_tokens}, inputs));
}

}  // namespace

void bind_generator(nb::module_& module) {
  nb::class_<Owned<Generation>>(module, "Generation")
      .def(
          "next", [](Owned<Generation>& generation) { return generation->next(); }, Call());
  nb::class_<Held>(module, "Generator")
      .def("__init__",
           [](Held* self, const std::filesystem::path& source, const Options& options) {
             const EngineCall call;
             new (self) Held(Generator(source, with_warnings(options)));
           })
      .def("__init__", make_from_function)
      .def("generate", generate, Call())
      .def("latest_plan", [](const Held& generator) { return Owned(generator->latest_plan()); })
      .def_prop_ro("plans_compiled",
                   [](const Held& generator) { return generator->cache_usage().compiled; });
}

}  // namespace braid::python
