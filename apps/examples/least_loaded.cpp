// A policy from outside the library:
//   braid bench MODEL --policy-library libleast_loaded.so --policy least_loaded,default

#include <braid/scheduler/policy.h>

#include <algorithm>

namespace {

/// In program order, each instruction goes to the stream that has been given the least work.
braid::Assignments least_loaded(const braid::Workload& workload) {
  std::vector<double> load_us(workload.streams, 0);
  braid::Assignments assignments;
  for (braid::InstructionId id = 0; id < workload.tasks.size(); ++id) {
    const std::size_t stream = std::ranges::min_element(load_us) - load_us.begin();
    load_us[stream] += workload.tasks[id].cost_us;
    assignments.push_back({id, stream});
  }
  return assignments;
}

}  // namespace

extern "C" void braid_add_policies(braid::Policies& policies) {
  policies["least_loaded"] = least_loaded;
}
