#include "operators/judge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "operators/reference.h"

namespace braid::testing {
namespace {

/// Whether some number within the slack rounds to `actual`.
bool agrees(Number actual, const Expected& expected, DType dtype) {
  if (!is_floating(dtype)) return actual == from_bits(dtype, bits_of(expected.value));
  if (std::isnan(expected.value)) return std::isnan(actual);
  if (std::isinf(expected.value)) return actual == expected.value;
  return actual >= cast_to(dtype, expected.value - expected.slack) &&
         actual <= cast_to(dtype, expected.value + expected.slack);
}

/// An elementwise result means little without its arguments.
std::string arguments_at(const Problem& problem, std::size_t position) {
  std::string text;
  for (std::size_t k = 0; k < problem.inputs.size() && k < 3; ++k) {
    if (problem.shape(k) != problem.output().shape) return "";
    text +=
        fmt::format("{}{:.20g}", k == 0 ? "; inputs there: " : ", ", problem.inputs[k][position]);
  }
  return text;
}

std::string judge_output(const Problem& problem, const View& view, const Results& results,
                         const Array& before, const Array& after) {
  const Elements actual = numbers_of(after);
  const std::vector<std::int64_t> places = places_of(view);
  std::vector<bool> is_result(actual.size());
  std::string faults;
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < places.size(); ++i) {
    is_result[places[i]] = true;
    if (agrees(actual[places[i]], results[i], view.dtype) || ++wrong > 3) continue;
    faults += fmt::format("  {} is {:.20g}, not {:.20g} within {:.2g}{}\n",
                          to_string(index_at(view.shape, i)), actual[places[i]], results[i].value,
                          results[i].slack, arguments_at(problem, i));
  }
  if (wrong > 0) faults += fmt::format("  {} of {} results are wrong\n", wrong, places.size());

  const Elements original = numbers_of(before);
  for (std::size_t at = 0; at < actual.size(); ++at) {
    if (is_result[at] || actual[at] == original[at]) continue;
    return faults + fmt::format("  element {} of the tensor, outside the output, changed\n", at);
  }
  return faults;
}

void apply_norm(const Instruction& matmul, Elements& left) {
  if (!matmul.attributes.contains("norm")) return;
  const View& rows = matmul.inputs[0];
  const Instruction norm{opcode_named(attribute<std::string>(matmul.attributes, "norm")),
                         {rows},
                         {rows},
                         {{"axes", Shape{rows.rank() - 1}},
                          {"epsilon", attribute(matmul.attributes, "epsilon", 1e-5)}}};
  std::ranges::transform(solve({norm, {left}})[0], left.begin(), &Expected::value);
}

/// Puts each prologue's result in place of its input, and drops the extras.
void apply_prologues(Instruction& instruction, std::vector<Elements>& inputs) {
  std::size_t own = inputs.size();
  for (const auto& [input, prologue] : instruction.prologues) own -= prologue.inputs - 1;
  std::size_t extra = own;
  for (const auto& [input, prologue] : instruction.prologues) {
    Instruction work{op::fused, {instruction.inputs[input]}, {instruction.inputs[input]}};
    work.epilogue = prologue;
    Problem part{work, {inputs[input]}};
    for (; work.inputs.size() < prologue.inputs; ++extra) {
      work.inputs.push_back(instruction.inputs[extra]);
      part.inputs.push_back(inputs[extra]);
    }
    for (const float literal : prologue.literals) {
      work.inputs.emplace_back();
      part.inputs.emplace_back(inputs[input].size(), literal);
    }
    std::ranges::transform(solve(part)[0], inputs[input].begin(), &Expected::value);
    if (const Expression::Step& last = prologue.steps.back(); last.opcode == op::copy) {
      for (Number& value : inputs[input]) value = cast_to(last.dtype, value);
    }
  }
  instruction.inputs.resize(own);
  inputs.resize(own);
}

}  // namespace

std::string find_faults(const Case& one, const std::vector<Array>& contents) {
  Instruction instruction = one.program.instructions[0];
  Problem problem = {instruction, {}, one.allows_tf32};
  for (const View& input : instruction.inputs) {
    const Elements whole = numbers_of(one.contents[input.tensor]);
    Elements& elements = problem.inputs.emplace_back();
    for (const std::int64_t at : places_of(input)) elements.push_back(whole[at]);
  }
  apply_norm(instruction, problem.inputs[0]);
  apply_prologues(instruction, problem.inputs);
  const std::vector<Results> results = solve(problem);
  std::string faults;
  for (std::size_t k = 0; k < results.size(); ++k) {
    const View& view = instruction.outputs[k];
    const std::string found =
        judge_output(problem, view, results[k], one.contents[view.tensor], contents[view.tensor]);
    if (!found.empty()) faults += fmt::format("output {}:\n{}", k, found);
  }
  return faults;
}

std::vector<Array> fresh_contents(const Case& one) {
  std::vector<Array> contents = one.contents;
  for (const View& output : one.program.instructions[0].outputs) {
    contents[output.tensor] = contents[output.tensor].converted(output.dtype);
  }
  return contents;
}

}  // namespace braid::testing
