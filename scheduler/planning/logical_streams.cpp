#include <braid/scheduler/planning/logical_streams.h>

#include <algorithm>

namespace braid::scheduler {

std::vector<LogicalStream> find_logical_streams(const Dependencies& dependencies) {
  std::vector<std::size_t> successors(dependencies.size(), 0);
  for (const auto& sources : dependencies) {
    for (const InstructionId source : sources) ++successors[source];
  }

  std::vector<LogicalStream> chains;
  std::vector<std::size_t> chain_of(dependencies.size());
  for (InstructionId id = 0; id < dependencies.size(); ++id) {
    const auto& sources = dependencies[id];
    if (sources.size() == 1 && successors[sources[0]] == 1) {
      chain_of[id] = chain_of[sources[0]];
    } else {
      chain_of[id] = chains.size();
      LogicalStream& chain = chains.emplace_back();
      for (const InstructionId source : sources) chain.waits_for.push_back(chain_of[source]);
    }
    chains[chain_of[id]].instructions.push_back(id);
  }
  return chains;
}

std::vector<ChainTime> time_chains(std::span<const LogicalStream> chains,
                                   std::span<const double> costs_us) {
  std::vector<ChainTime> times(chains.size());
  for (std::size_t index = chains.size(); index-- > 0;) {
    ChainTime& time = times[index];
    for (const InstructionId id : chains[index].instructions) time.own_us += costs_us[id];
    time.to_end_us += time.own_us;
    for (const std::size_t earlier : chains[index].waits_for) {
      times[earlier].to_end_us = std::max(times[earlier].to_end_us, time.to_end_us);
    }
  }
  return times;
}

}  // namespace braid::scheduler
