// All of this runs without a GPU.

#include <braid/cuda/compiler.h>
#include <braid/cuda/kernels/common/divisor.h>
#include <braid/cuda/kernels/libraries/blas_errata.h>
#include <braid/cuda/kernels/tiled/tiling.h>
#include <braid/ir/builder.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/text.h>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "cuda/offline_jit_context.h"
#include "operators/case_writer.h"
#include "support/errors.h"
#include "support/folder.h"

namespace braid::cuda {
namespace {

TEST(Compiler, StreamsWeightsOnlyIfTheWholeBatchSharesThem) {
  // Both views have the elements of one matrix.
  const auto kernel_for = [](std::string_view strides) {
    const Program program = parse_program(fmt::format(R"(braid 1
      input x: float16[2, 1, 256]
      input w: float16[2, 256]
      y = matmul(x, w{{shape=[2, 256, 2], strides={}}}))",
                                                      strides),
                                          "product");
    return testing::OfflineJitContext().lower(program.instructions.at(0))->name;
  };
  EXPECT_EQ(kernel_for("[0, 1, 256]"), "matvec");
  EXPECT_NE(kernel_for("[256, 1, 0]"), "matvec");
}

TEST(Compiler, StreamsLargeWeightsWithColumnsOfAnyLength) {
  for (const int depth : {8192, 26'880, 28'672, 32'768}) {
    for (const int columns : {512, 2000, 8192}) {
      Builder builder;
      builder.call(op::matmul,
                   {builder.input("x", {testing::f16, {1, depth}}),
                    builder.input("w", {testing::f16, {columns, depth}}).transpose(0, 1)});
      testing::OfflineJitContext jit;
      EXPECT_EQ(jit.lower(builder.program().instructions.at(0))->name, "matvec")
          << depth << " by " << columns;
      if (depth != 28'672 || columns != 8192) continue;
      EXPECT_THAT(Compiler(90, DiskCache("")).compile(*jit.sources.begin()),
                  ::testing::StartsWith("\177ELF"));
    }
  }
}

TEST(Compiler, CompilesTheDirectKernelForAProductWithPrologues) {
  const auto product_of = [](int depth) {
    return parse_program(fmt::format(R"(braid 1
      input x: float16[4, {0}]
      input w: float16[{0}, 8]
      y = matmul(x, w, x, w, activation="relu", prologue="mul float16 0 1", prologue_inputs=1,
                 prologue1="2; sub float32 0 1; div float32 3 2", prologue1_inputs=1))",
                                     depth),
                         "product")
        .instructions.at(0);
  };
  testing::OfflineJitContext jit;
  EXPECT_FALSE(jit.runs_compound(product_of(256)));
  const Instruction product = product_of(8);
  ASSERT_TRUE(jit.runs_compound(product));
  EXPECT_EQ(jit.lower(product)->choice, "direct");
  EXPECT_THAT(*jit.sources.begin(), ::testing::HasSubstr("using Bias = Absent"));
  EXPECT_THAT(Compiler(90, DiskCache("")).compile(*jit.sources.begin()),
              ::testing::StartsWith("\177ELF"));
}

TEST(OpenSizes, NeedFewKernelsForHundredsOfLengths) {
  using testing::f16;
  const auto count_sources = [](OpenSizes open_sizes) {
    testing::OfflineJitContext jit;
    jit.options.open_sizes = open_sizes;
    for (std::int64_t length = 2; length <= 512; length += 5) {
      Builder builder;
      const Value rows = builder.input("rows", {f16, {length, 384}});
      const Value heads = builder.input("heads", {f16, {12, length, 32}});
      const Value mask = builder.input("mask", {f16, {length}}).broadcast_to({12, length, length});
      const Value weights = builder.input("weights", {f16, {384, 384}}).transpose(0, 1);
      builder.call(op::add, {rows, weights.select(1, 0).broadcast_to(rows.shape())});
      builder.call(op::layer_norm, {rows}, {attr::axes({1})});
      builder.call(op::reduce_mean, {rows}, {attr::axes({0})});
      builder.call(op::matmul, {rows, weights});
      builder.call(op::attention, {heads, heads, heads, mask});
      take(builder.input("words", {f16, {30522, 384}}),
           builder.input("tokens", {DType::Int64, {1, length}}));
      for (const Instruction& instruction : builder.program().instructions) jit.lower(instruction);
    }
    return jit.sources.size();
  };
  EXPECT_GT(count_sources(OpenSizes::None), 400);
  EXPECT_LE(count_sources(OpenSizes::Any), 30);
}

TEST(Candidates, AreTheSameWhateverRunsBeside) {
  using testing::ChannelsLast, testing::f16;
  const testing::Operand image{f16, {1, 336, 21, 21}, ChannelsLast};
  testing::Cases cases;
  cases.add("conv", {image, {f16, {336, 1, 5, 5}}}, {{"groups", 336}}, {ChannelsLast});
  cases.add("conv", {image, {f16, {336, 1, 3, 3}}}, {{"groups", 336}}, {ChannelsLast});
  cases.add("conv", {image, {f16, {64, 336, 1, 1}}}, {}, {ChannelsLast});
  testing::OfflineJitContext jit;
  for (const testing::Case& one : cases.take()) {
    const Instruction& instruction = one.program.instructions[0];
    const auto names_with = [&](std::size_t concurrent_kernels) {
      std::set<std::string> names;
      for (const Candidate& candidate : candidates_for(
               {jit,
                instruction,
                {.concurrent_kernels = concurrent_kernels, .slack = concurrent_kernels}}))
        names.insert(candidate.name);
      return names;
    };
    EXPECT_EQ(names_with(0), names_with(5)) << one.name;
  }
}

TEST(BlasErrata, RuleOutOnlyWhatNvidiaLists) {
  const auto is_ruled_out = [](const auto& change) {
    BlasAlgorithm algorithm{.id = 66, .architecture = 90, .depth = 1024, .depth_splits = 4};
    change(algorithm);
    const bool found = has_erratum(algorithm);
    algorithm.id = 21;
    EXPECT_FALSE(has_erratum(algorithm));
    return found;
  };
  EXPECT_FALSE(is_ruled_out([](BlasAlgorithm& a) { a.has_large_clusters = true; }));
  EXPECT_TRUE(
      is_ruled_out([](BlasAlgorithm& a) { a.has_large_clusters = a.is_card_shared = true; }));
  EXPECT_TRUE(is_ruled_out([](BlasAlgorithm& a) { a.architecture = 103; }));
  EXPECT_TRUE(is_ruled_out([](BlasAlgorithm& a) { a.architecture = 110; }));
  EXPECT_TRUE(is_ruled_out([](BlasAlgorithm& a) { a.depth = 1025; }));
  EXPECT_TRUE(is_ruled_out([](BlasAlgorithm& a) { a.longest_leading_bytes = 1LL << 31; }));
  EXPECT_TRUE(has_bias_erratum(120803, 1, 64));
  EXPECT_FALSE(has_bias_erratum(120803, 2, 64));
  EXPECT_FALSE(has_bias_erratum(120804, 64, 1));
}

TEST(Compiler, CompilesEachMultiplierOfFloat32) {
  using testing::f32;
  testing::Cases cases;
  const testing::Case& one =
      cases.add("matmul", {{f32, {256, 1024}}, {f32, {1024, 256}, testing::Transposed}});
  for (const auto& [architecture, name] :
       {std::pair(90, "tiled:64x64g:2:2"), std::pair(80, "tiled:32x32:2:1")}) {
    testing::OfflineJitContext jit({.architecture = architecture});
    ASSERT_TRUE(build_named(candidates_for({jit, one.program.instructions[0], {}}), name));
    const std::string& source = *jit.sources.begin();
    EXPECT_THAT(source, ::testing::HasSubstr("3xTf32"));
    EXPECT_THAT(Compiler(architecture, DiskCache("")).compile(source),
                ::testing::StartsWith("\177ELF"));
  }
}

TEST(Compiler, ReportsTheLog) {
  const auto compile = [] { return Compiler(90, DiskCache("")).compile("int x = undeclared;"); };
  EXPECT_THAT(compile, testing::fails_with<RunError>("\"undeclared\" is undefined"));
}

TEST(DiskCache, KeepsBytesAndTakesADamagedEntryForAbsent) {
  const testing::Folder folder;
  const DiskCache cache(folder.path() / "new");
  const std::string value("a\0\n\xff", 4);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", value);
  EXPECT_EQ(cache.find("key"), value);
  EXPECT_EQ(cache.find("other"), std::nullopt);

  const auto entry = std::filesystem::directory_iterator(folder.path() / "new")->path();
  for (auto size = std::filesystem::file_size(entry); size-- > 0;) {
    std::filesystem::resize_file(entry, size);
    ASSERT_EQ(cache.find("key"), std::nullopt) << size;
  }
  cache.store("key", "again");
  EXPECT_EQ(cache.find("key"), "again");
}

TEST(DiskCache, ThatCannotBeWrittenIsEmpty) {
  const DiskCache cache("/dev/null/braid");
  cache.store("key", "value");
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST(Divisor, IsExactBelowTwoToTheThirtyOne) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100'000; ++trial) {
    const int divisor = 1 + static_cast<int>(random() >> (2 + trial % 30));
    const int multiple = static_cast<int>(random() >> 1) / divisor * divisor;
    for (const int number : {multiple, std::max(multiple - 1, 0), INT32_MAX}) {
      ASSERT_EQ(Divisor::of(divisor).divide(number), number / divisor);
    }
  }
}

TEST(Tilings, CoverTheDepthAndFitACardWithoutClusters) {
  const Card card{.architecture = 86, .multiprocessors = 28, .shared_bytes_per_block = 99 << 10};
  const auto tilings = rank_tilings({49, 512, 9216, 1, 16, true}, card);
  ASSERT_FALSE(tilings.empty());
  for (const Tiling& tiling : tilings) {
    EXPECT_EQ(tiling.splits, 1);
    EXPECT_FALSE(tiling.tile.is_grouped);
    EXPECT_LE(tiling.shared_bytes, card.shared_bytes_per_block);
    EXPECT_GE(tiling.steps * tiling.slices * Tile::step_bytes, 9216);
  }
}

TEST(Tilings, AreNotSoughtForAnEmptyResult) {
  const Program program = parse_program(
      "braid 1\ninput x: float32[1, 8, 6, 6]\nconstant w: float32[0, 8, 3, 3] = 0\n"
      "output y = conv(x, w)\n",
      "empty");
  testing::OfflineJitContext jit;
  EXPECT_FALSE(rounds_factor({jit, program.instructions.at(0), {.allow_tf32 = true}}));
}

TEST(Tilings, LeaveFloat32ToTheLibraryWhereItIsMuchMoreAccurate) {
  const auto tilings = [](std::int64_t rows, std::int64_t depth) {
    return rank_tilings({rows, 512, 4 * depth, 1, 16, false, Factors::ThreeTf32}, {});
  };
  EXPECT_FALSE(tilings(2, 1024).empty());
  EXPECT_TRUE(tilings(1, 1024).empty());
  EXPECT_TRUE(tilings(2, 1 << 20).empty());
  EXPECT_TRUE(tilings(128, 8).empty());
}

TEST(Tilings, GiveWarpGroupsNoFactorThatTheyWouldTruncate) {
  const auto has_groups = [](Factors factors) {
    return std::ranges::any_of(rank_tilings({128, 512, 4096, 1, 16, false, factors}, {}),
                               [](const Tiling& tiling) { return tiling.tile.is_grouped; });
  };
  EXPECT_TRUE(has_groups(Factors::Halves));
  EXPECT_TRUE(has_groups(Factors::Tf32RightRounded));
  EXPECT_FALSE(has_groups(Factors::Tf32));
}

}  // namespace
}  // namespace braid::cuda
