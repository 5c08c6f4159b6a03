#pragma once

#include <braid/ir/program.h>

namespace braid::cpu {

/// The real time of the program's kernels over their estimated costs, on this machine and while so
/// many threads are at work. It times a sample of them, which takes from a few milliseconds to half
/// a second. A process gets the same answer each time that it asks.
///
/// This is for reports alone. No plan may depend on it.
[[nodiscard]] double calibrate(const Program& program, int threads);

}  // namespace braid::cpu
