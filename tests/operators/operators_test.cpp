#include <braid/engine/instance.h>
#include <braid/ir/operator.h>
#include <braid/ir/view.h>

#include <gmock/gmock.h>

#include <set>

#include "operators/cases.h"
#include "operators/judge.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "support/opcodes.h"

namespace braid::testing {

void PrintTo(const CaseGroup& group, std::ostream* out) { *out << group.name; }

namespace {

std::vector<Array> run(Instance& instance, const Case& one) {
  std::vector<Array> contents = fresh_contents(one);
  NamedArrays inputs;
  for (const TensorId id : one.program.inputs) inputs[one.program.tensors[id].name] = contents[id];
  instance.run(inputs);
  return contents;
}

/// Passes leave alone an instruction that another waits for, so the device gets its operands as
/// they are.
Program kept_from_passes(Program program) {
  const TensorType type{DType::Float32, {}};
  const TensorId first = program.tensors.size();
  program.tensors.push_back({.type = type, .role = Role::Constant, .value = Array(type)});
  program.tensors.push_back({.type = type});
  program.instructions.push_back({.opcode = op::copy,
                                  .inputs = {whole_view(first, type)},
                                  .outputs = {whole_view(first + 1, type)},
                                  .after = {0}});
  return program;
}

void check(const Case& one, const std::string& device) {
  const Precision precision = one.allows_tf32 ? Precision::Tf32 : Precision::Float32;
  const Plan plan = compile(kept_from_passes(one.program),
                            {.device = device, .precision = precision, .fuse = false});
  Instance instance(plan);
  if (one.has_bad_index) {
    EXPECT_THAT([&] { run(instance, one); }, fails_with<RunError>("index")) << one.name;
    return;
  }
  const std::vector<Array> contents = run(instance, one);
  std::string faults = find_faults(one, contents);
  if (run(instance, one) != contents) faults += "a second run gave other bits\n";
  if (faults.empty()) return;
  for (const Placement& placement : plan.summary().placements) {
    faults += "kernel: " + placement.kernel + "\n";
  }
  ADD_FAILURE() << one.name << "\n" << faults;
}

class Operators : public ::testing::TestWithParam<std::tuple<std::string, CaseGroup>> {};

TEST_P(Operators, MatchTheReference) {
  const auto& [device, group] = GetParam();
  if (device == "cuda") {
    BRAID_NEEDS_GPU();
  }
  for (const Case& one : group.make()) {
    try {
      check(one, device);
    } catch (const Error& error) {
      ADD_FAILURE() << one.name << "\nthrew: " << error.what();
    }
  }
}

std::string name_of(const ::testing::TestParamInfo<Operators::ParamType>& info) {
  return std::get<0>(info.param) + "_" + std::get<1>(info.param).name;
}

INSTANTIATE_TEST_SUITE_P(, Operators,
                         ::testing::Combine(::testing::Values("cpu", "cuda"),
                                            ::testing::ValuesIn(case_groups())),
                         name_of);

/// The same case, with its operands cut to TF32's ten bits of fraction.
Case truncated(Case one) {
  for (const View& input : one.program.instructions[0].inputs) {
    Array& array = one.contents[input.tensor];
    array = array.converted(DType::Float32);
    for (std::uint32_t& bits : array.elements<std::uint32_t>()) bits &= ~0x1fffU;
  }
  return one;
}

TEST(OperatorCases, TellTf32FromFloat32) {
  int checked = 0;
  for (const CaseGroup& group : case_groups()) {
    if (!group.name.ends_with("Tf32")) continue;
    for (Case& one : group.make()) {
      Instance instance(compile(one.program, {.device = "cpu", .fuse = false}));
      const std::vector<Array> contents = run(instance, truncated(one));
      EXPECT_EQ(find_faults(one, contents), "") << one.name;
      one.allows_tf32 = false;
      EXPECT_NE(find_faults(one, contents), "") << one.name;
      ++checked;
    }
  }
  EXPECT_GT(checked, 0);
}

TEST(OperatorCases, CoverEveryOpcodeInEveryFloatingType) {
  std::set<std::pair<std::string, DType>> covered;
  for (const CaseGroup& group : case_groups()) {
    for (const Case& one : group.make()) {
      const Instruction& instruction = one.program.instructions[0];
      for (const View& input : instruction.inputs)
        covered.emplace(to_string(instruction.opcode), input.dtype);
    }
  }
  for (const Opcode each : all_opcodes) {
    const std::string opcode(to_string(each));
    if (each == op::host_task || each == op::device_task) continue;
    if (definition_of(each).family == Family::Control) continue;  // scheduler/control_test.cpp
    if (definition_of(each).family == Family::Selection) {
      const DType only = each == op::nonzero ? DType::Bool : DType::Float32;
      EXPECT_TRUE(covered.contains({opcode, only})) << opcode << " has no case";
      continue;
    }
    if (opcode.starts_with("bitwise_") || opcode.starts_with("shift_")) {
      EXPECT_TRUE(covered.contains({opcode, DType::Int64})) << opcode << " has no case";
      continue;
    }
    if (opcode.starts_with("integer_")) {
      EXPECT_TRUE(covered.contains({opcode, DType::Int8})) << opcode << " has no case";
      continue;
    }
    for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
      EXPECT_TRUE(covered.contains({opcode, dtype}))
          << opcode << " has no case in " << to_string(dtype);
    }
  }
}

}  // namespace
}  // namespace braid::testing
