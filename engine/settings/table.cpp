#include <braid/engine/settings/fields.h>
#include <braid/engine/settings/names.h>
#include <braid/ir/passes/pipeline.h>

#include <array>

namespace braid::settings {
namespace {

std::string parse_device(std::string_view text) {
  constexpr std::array<std::string_view, 4> names = {"auto", "cpu", "cuda", "cuda:0"};
  std::string name = lower_case(text);
  const bool is_numbered = name.starts_with("cuda:") && name.size() > 5 &&
                           name.find_first_not_of("0123456789", 5) == std::string::npos;
  return is_numbered ? name : std::string(names.at(choose_name("device", name, names)));
}

/// Any name will do until compiling, when the user's own policies are known.
std::string parse_policy(std::string_view text) { return std::string(text); }

}  // namespace

std::span<const Row> table() {
  static const std::vector<Row> rows = {
      {.key = "device",
       .field = choice(&Options::device, parse_device),
       .help = "auto, cpu, cuda or cuda:N"},
      {.key = "mode",
       .field = choice(&Options::mode, parse_mode),
       .help = "auto, serial, threads or graph",
       .sweep_key = "modes",
       .is_saved = true},
      {.key = "streams",
       .field = count(&Options::streams, Options::most_streams),
       .help = "The most physical streams, or auto",
       .sweep_key = "streams",
       .is_saved = true},
      {.key = "threads",
       .field = count(&Options::threads, Options::most_threads),
       .help = "The most execution units in the mode threads, or auto",
       .sweep_key = "threads",
       .is_saved = true},
      {.key = "policy",
       .field = choice(&Options::policy, parse_policy),
       .help = "default, serial, round_robin, greedy or matching",
       .sweep_key = "policies",
       .is_saved = true},
      {.key = "memory_budget",
       .field = bytes(&Options::memory_budget),
       .help = "The most bytes for the arena; overlap is given up to fit"},
      {.key = "plan_cache",
       .field = bytes(&Options::plan_cache),
       .help = "The most bytes for the plans of all sizes, beyond the weights"},
      {.key = "instances",
       .field = count(&Options::instances, Options::most_instances),
       .help = "The most calls that run at once, from different threads, or auto"},
      {.key = "precision",
       .field = choice(&Options::precision, parse_precision),
       .help = "float32, tf32, float16 or bfloat16",
       .is_saved = true,
       .recompile_for = "another precision"},
      {.key = "fuse",
       .field = toggle(&Options::fuse),
       .help = "Use the passes that fuse kernels, as by default",
       .is_saved = true,
       .recompile_for = "other passes"},
      {.key = "skip_passes",
       .field = names(&Options::skip_passes, "pass", passes::fusion_names),
       .help = "Leave out these of the passes that fuse",
       .flag = "skip-pass",
       .recompile_for = "other passes"},
      {.key = "tune",
       .field = toggle(&Options::tune),
       .help = "Choose GPU kernels by timing them, and remember the choices",
       .undoes = "costs",
       .recompile_for = "tuning"},
      {.key = "costs",
       .field = path(&Options::costs),
       .help = "Plan for the device and with the costs that `bench` saved",
       .undoes = "tune",
       .recompile_for = "other costs"},
      {.key = "dims",
       .field = sizes(&Config::dims, &Config::ranges),
       .help = "Sizes that the model leaves open; NAME=LOW..HIGH prepares a range",
       .flag = "dim"},
      {.key = "state",
       .field = pairs(&Options::state),
       .help = "Keep OUTPUT on the device as the next call's INPUT; * matches alike in both"},
      {.key = "capacity",
       .field = count(&Options::capacity, Options::most_capacity),
       .help = "The rows reserved at first for state that grows, or auto"},
      {.key = "seed",
       .field = word(&Options::seed),
       .help = "Makes random draws repeat: an ONNX model's, a generator's or training's",
       .recompile_for = "another seed"},
      {.key = "weights",
       .field = path(&Config::weights),
       .help = "A checkpoint whose parameters replace the model's"},
  };
  return rows;
}

}  // namespace braid::settings
