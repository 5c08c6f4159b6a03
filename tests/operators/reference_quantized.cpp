// Quantised products, in terms of the references of plain ones.

#include <algorithm>
#include <cmath>

#include "operators/reference.h"

namespace braid::testing {
namespace {

/// Long doubles hold these sums exactly. Padding with `fill` is padding with 0 after `fill` has
/// been taken from each element, and then its product with the filter's sum has to be given back.
Elements integer_sums(const Problem& problem) {
  const Instruction& whole = problem.instruction;
  const bool is_conv = whole.opcode == op::integer_conv;
  Instruction plain{is_conv ? op::conv : op::matmul,
                    {whole.inputs[0], whole.inputs[1]},
                    whole.outputs,
                    whole.attributes};
  for (View& factor : plain.inputs) factor.dtype = DType::Float64;
  Problem shifted{plain, {problem.inputs[0], problem.inputs[1]}};
  const Number fill = is_conv ? problem.inputs[2][0] : 0;
  for (Number& element : shifted.inputs[0]) element -= fill;
  const Results results = solve(shifted)[0];

  Elements filter_sums(is_conv ? problem.shape(1)[0] : 0);
  const std::size_t taps = is_conv ? problem.inputs[1].size() / filter_sums.size() : 0;
  for (std::size_t i = 0; i < taps * filter_sums.size(); ++i)
    filter_sums[i / taps] += problem.inputs[1][i];
  Elements sums;
  for (std::int64_t i = 0; i < std::ssize(results); ++i) {
    const Number back = is_conv ? fill * filter_sums[index_at(problem.output().shape, i)[1]] : 0;
    sums.push_back(from_bits(DType::Int32, bits_of(results[i].value + back)));
  }
  return sums;
}

}  // namespace

Results solve_integer_product(const Problem& problem) {
  const Instruction& whole = problem.instruction;
  Instruction work{op::copy, {{.dtype = DType::Int32}}, whole.outputs};
  work.epilogue = whole.epilogue;
  Problem rest{work, {integer_sums(problem)}};
  for (std::size_t i = whole.inputs.size() + 1 - work.epilogue.inputs; i < whole.inputs.size();
       ++i) {
    work.inputs.push_back(whole.inputs[i]);
    rest.inputs.push_back(problem.inputs[i]);
  }
  for (const float literal : work.epilogue.literals) {
    work.inputs.emplace_back();
    rest.inputs.emplace_back(problem.output().size(), literal);
  }
  return solve(rest)[0];
}

Results solve_block_matmul(const Problem& problem) {
  const Instruction& whole = problem.instruction;
  const auto bits = attribute<std::int64_t>(whole.attributes, "bits");
  const auto block = attribute<std::int64_t>(whole.attributes, "block");
  const std::int64_t depth = problem.shape(0)[1];
  const std::int64_t columns = problem.shape(1)[0];
  Elements weights(depth * columns);
  for (std::int64_t i = 0; i < depth * columns; ++i) {
    const std::int64_t k = i / columns;
    const std::int64_t n = i % columns;
    const std::uint64_t byte = bits_of(problem.inputs[1][n * problem.shape(1)[1] + k * bits / 8]);
    const std::int64_t at = n * problem.shape(2)[1] + k / block;
    weights[i] =
        ((byte >> (k * bits % 8)) % (1U << bits) - problem.inputs[3][at]) * problem.inputs[2][at];
  }

  Instruction plain = whole;
  plain.opcode = op::matmul;
  plain.inputs[1] = {.dtype = whole.inputs[2].dtype, .shape = {depth, columns}};
  plain.inputs.erase(plain.inputs.begin() + 2, plain.inputs.begin() + 4);
  Problem rest{plain, {problem.inputs[0], weights}, problem.allows_tf32};
  rest.inputs.insert(rest.inputs.end(), problem.inputs.begin() + 4, problem.inputs.end());
  return solve(rest)[0];
}

}  // namespace braid::testing
