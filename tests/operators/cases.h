#pragma once

// Programs of one instruction, for every operator. Link `operator_cases` to use them elsewhere.

#include <braid/ir/program.h>

#include <string>
#include <vector>

namespace braid::testing {

struct Case {
  std::string name;  ///< The whole call: opcode, operands, layouts and attributes.

  /// It writes into mutable inputs, which may be larger than its results.
  Program program;

  std::vector<Array> contents;  ///< What each tensor holds before the run.
  bool allows_tf32 = false;
  bool has_bad_index = false;  ///< The run must fail.
};

struct CaseGroup {
  std::string name;
  std::vector<Case> (*make)();
};

[[nodiscard]] std::vector<CaseGroup> case_groups();

}  // namespace braid::testing
