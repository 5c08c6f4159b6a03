// float32 on tensor cores must stay within twice the error of cuBLAS's float32.

#include <gmock/gmock.h>

#include <array>
#include <map>

#include "cuda/candidates.h"
#include "operators/case_writer.h"
#include "support/gpu.h"

namespace braid::testing {
namespace {

struct Sizes {
  std::int64_t rows, depth, columns;
};

/// Of a dense left factor and a transposed right one.
Array exact_product(const Case& one, const Sizes& sizes) {
  const std::vector<double> left = one.contents[0].to_doubles();
  const std::vector<double> right = one.contents[1].to_doubles();
  std::vector<double> sums(sizes.rows * sizes.columns);
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    const double* row = left.data() + i / sizes.columns * sizes.depth;
    const double* column = right.data() + i % sizes.columns * sizes.depth;
    double sum = 0;
    for (std::int64_t k = 0; k < sizes.depth; ++k) sum += row[k] * column[k];
    sums[i] = sum;
  }
  return Array::from_doubles({f64, {std::ssize(sums)}}, sums);
}

class CudaFloat32 : public ::testing::TestWithParam<Sizes> {};

TEST_P(CudaFloat32, IsWithinTwiceTheErrorOfCublas) {
  BRAID_NEEDS_GPU();
  const Sizes sizes = GetParam();
  const std::map<std::string, std::array<Values, 2>> kinds = {
      {"signed", {between(-1, 1), between(-1, 1)}},
      {"positive", {between(0, 1), between(0, 1)}},
      {"subnormal", {between(-1e-40L, 1e-40L), between(-1e20L, 1e20L)}},
      {"huge", {between(-3.4e38L, 3.4e38L), between(-1e-4L, 1e-4L)}}};
  for (const auto& [kind, values] : kinds) {
    Cases cases;
    const Case& one =
        cases.add("matmul", {{f32, {sizes.rows, sizes.depth}, Dense, values[0]},
                             {f32, {sizes.depth, sizes.columns}, Transposed, values[1]}});
    const Array exact = exact_product(one, sizes);
    std::map<std::string, double> errors;
    const auto measure = [&](const std::string& name, const std::vector<Array>& contents) {
      errors[name] = relative_error(contents.back(), exact);
    };
    run_candidates(one, measure, 9);
    if (!errors.contains("cublasLt:0")) GTEST_SKIP() << "cuBLASLt is not installed";
    for (const auto& [name, error] : errors) {
      if (!name.starts_with("tiled")) continue;
      EXPECT_LE(error, 2 * errors.at("cublasLt:0")) << name << " on " << kind << " values";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaFloat32,
                         ::testing::Values(Sizes{128, 16, 256}, Sizes{128, 256, 256},
                                           Sizes{128, 768, 512}, Sizes{4, 2048, 1000},
                                           Sizes{32, 384, 384}, Sizes{40, 32768, 40}));

}  // namespace
}  // namespace braid::testing
