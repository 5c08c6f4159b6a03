// Cards other than the one at hand. Only `Fitting` needs a GPU.

#include <braid/cuda/cards.h>
#include <braid/cuda/compiler.h>
#include <braid/cuda/gpu_jit_context.h>
#include <braid/cuda/kernels/persistent/persistent_product.h>

#include <elf.h>
#include <gmock/gmock.h>

#include <cstring>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "cuda/offline_jit_context.h"
#include "operators/case_writer.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace braid::cuda {
namespace {

using ::testing::HasSubstr;

constexpr const char* empty_kernel = R"(extern "C" __global__ void empty() {})";

template <class Value>
Value read_at(const std::string& bytes, std::size_t offset) {
  Value value{};
  std::memcpy(&value, &bytes.at(offset), sizeof value);
  return value;
}

struct Resources {
  std::uint64_t shared_bytes = 0;
  std::uint32_t registers = 0;
};

Resources resources_of(const std::string& cubin) {
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section_at = [&](std::size_t index) {
    return read_at<Elf64_Shdr>(cubin, file.e_shoff + index * file.e_shentsize);
  };
  Resources resources;
  for (std::size_t i = 0; i < file.e_shnum; ++i) {
    const Elf64_Shdr section = section_at(i);
    const std::string_view name = &cubin[section_at(file.e_shstrndx).sh_offset + section.sh_name];
    if (name.starts_with(".nv.shared."))
      resources.shared_bytes = std::max(resources.shared_bytes, section.sh_size);
    if (name != ".nv.info") continue;
    // Records of a format, an attribute and two bytes, which may be the length of what follows.
    constexpr char with_length = 4;
    constexpr char register_count = 0x2f;
    for (std::size_t at = section.sh_offset; at < section.sh_offset + section.sh_size;) {
      if (cubin[at + 1] == register_count)
        resources.registers = std::max(resources.registers, read_at<std::uint32_t>(cubin, at + 8));
      at += 4 + (cubin[at] == with_length ? read_at<std::uint16_t>(cubin, at + 2) : 0);
    }
  }
  return resources;
}

/// The launch of each kernel that the operator cases need, and of the persistent products.
std::map<std::string, LaunchShape> lower_all_cases(const Card& card, OpenSizes open_sizes) {
  testing::OfflineJitContext jit(card);
  jit.options.open_sizes = open_sizes;
  for (const testing::CaseGroup& group : testing::case_groups()) {
    for (const testing::Case& one : group.make()) {
      const Instruction& instruction = one.program.instructions[0];
      jit.options.allow_tf32 = one.allows_tf32;
      if (instruction.outputs[0].size() > 0 && jit.runs_compound(instruction))
        jit.lower(instruction);
    }
  }
  // No case is large enough for the persistent product to be the first choice.
  testing::Cases large;
  large.add("matmul",
            {{testing::f16, {512, 256}}, {testing::f16, {256, 256}, testing::Transposed}});
  const std::vector<testing::Case> products = large.take();
  for (const Candidate& candidate :
       persistent_candidates({jit, products[0].program.instructions[0], jit.options}))
    candidate.build();
  return jit.shapes;
}

/// "rows/scan".
std::string path_of(const std::string& source) {
  const std::size_t start = source.rfind("kernels/") + std::strlen("kernels/");
  return source.substr(start, source.rfind('.') - start);
}

std::set<std::string> families_on(const Card& card) {
  std::set<std::string> families = {"assembly", "depthwise", "elementwise", "indexing",
                                    "products", "rows",      "selection",   "windows"};
  if (card.has_tensor_cores()) families.insert({"attention", "blocks", "matvec", "tiled"});
  if (card.has_warp_groups()) families.insert({"persistent", "pipelined"});
  return families;
}

class EachCard : public ::testing::TestWithParam<std::size_t> {};

TEST_P(EachCard, CompilesEveryKernelWithinItsLimits) {
  const Card& card = known_cards()[GetParam()];
  const auto shapes = lower_all_cases(card, GetParam() % 2 == 0 ? OpenSizes::Any : OpenSizes::None);

  // Of each file, the kernel that asks for most.
  std::map<std::string, std::string> samples;
  const auto demand = [&](const std::string& source) {
    return std::pair(shapes.at(source).shared_bytes, shapes.at(source).threads);
  };
  for (const auto& [source, shape] : shapes) {
    SCOPED_TRACE(path_of(source));
    EXPECT_LE(shape.shared_bytes, card.shared_bytes_per_block);
    EXPECT_LE(shape.threads, 1024);
    EXPECT_LE(shape.cluster, card.architecture >= 90 ? 8 : 1);
    EXPECT_TRUE(card.architecture >= 90 || !shape.starts_early);
    std::string& sample = samples.try_emplace(path_of(source), source).first->second;
    if (demand(source) > demand(sample)) sample = source;
  }

  const Compiler compiler(card.architecture, DiskCache(""));
  std::set<std::string> families;
  for (const auto& [path, source] : samples) {
    SCOPED_TRACE(path);
    families.insert(path.substr(0, path.find('/')));
    const std::string code = compiler.compile(source);
    if (target_for(card.architecture) != card.architecture) continue;  // An older NVRTC gives PTX.
    ASSERT_TRUE(code.starts_with(ELFMAG));
    const auto [fixed_bytes, registers] = resources_of(code);
    // From 9.0 on, a cubin counts what the system reserves.
    const int counted = card.architecture >= 90 ? card.reserved_bytes_per_block : 0;
    EXPECT_LE(fixed_bytes + shapes.at(source).shared_bytes, card.shared_bytes_per_block + counted);
    EXPECT_GT(registers, 0);
    EXPECT_LE((registers + 7) / 8 * 8 * shapes.at(source).threads,
              card.registers_per_multiprocessor);
  }
  EXPECT_THAT(families, ::testing::IsSupersetOf(families_on(card)));
  EXPECT_GE(samples.size(), card.has_warp_groups() ? 30 : 15);
}

INSTANTIATE_TEST_SUITE_P(Cards, EachCard, ::testing::Range<std::size_t>(0, known_cards().size()),
                         [](const auto& info) {
                           return std::to_string(known_cards()[info.param].architecture);
                         });

TEST(Cubin, ShowsItsSharedMemory) {
  const char* source = R"(extern "C" __global__ void swap(int* x) {
    __shared__ int held[1000];
    held[threadIdx.x] = *x;
    __syncthreads();
    *x = held[*x];
  })";
  EXPECT_EQ(resources_of(Compiler(80, DiskCache("")).compile(source)).shared_bytes, 4000);
  EXPECT_EQ(resources_of(Compiler(90, DiskCache("")).compile(source)).shared_bytes, 4000 + 1024);
}

TEST(UnknownCard, GetsPtxForTheNearestOlderOne) {
  EXPECT_THAT(Compiler(79, DiskCache("")).compile(empty_kernel), HasSubstr(".target sm_75\n"));
  EXPECT_THAT(Compiler(95, DiskCache("")).compile(empty_kernel), HasSubstr(".target sm_90\n"));
  EXPECT_THAT(Compiler(990, DiskCache("")).compile(empty_kernel), HasSubstr(".entry empty"));
}

TEST(UnknownCard, IsRefusedIfItIsTooOld) {
  EXPECT_THAT([] { return target_for(35); },
              testing::fails_with<RunError>("compute capability 3.5", "or later"));
}

TEST(RestrictedCard, HasTheFeaturesAndLimitsOfTheOlderOne) {
  const Card card = restricted(Card(), "8.9");
  EXPECT_FALSE(card.has_clusters() || card.has_warp_groups() || card.has_early_launch());
  EXPECT_EQ(card.shared_bytes_per_block, 99 << 10);
  EXPECT_EQ(card.threads_per_multiprocessor, 1536);
  EXPECT_EQ(card.hardware_architecture, 90);
  EXPECT_THAT(Compiler(card.architecture, DiskCache(""), Code::Portable).compile(empty_kernel),
              HasSubstr(".target sm_89\n"));

  const Card blackwell = restricted(known_cards().back(), "90");
  EXPECT_FALSE(blackwell.has_warp_groups());
  EXPECT_EQ(blackwell.shared_bytes_per_block, 99 << 10);
  for (const char* wrong : {"10.0", "8", "ampere"}) {
    EXPECT_THAT([&] { return restricted(Card(), wrong); },
                testing::fails_with<InputError>("7.5, 8.0, 8.6, 8.9, 9.0, not"));
  }
}

TEST(Fitting, IsAskedOfTheDevice) {
  BRAID_NEEDS_GPU();
  const Context context(0);
  GpuJitContext jit(context);
  const auto most_bytes = static_cast<unsigned>(jit.card().shared_bytes_per_block);
  const auto load = [&](const LaunchShape& shape) {
    return jit.load(empty_kernel, "empty", shape);
  };
  EXPECT_NE(load({.threads = 1024, .shared_bytes = most_bytes}), nullptr);
  EXPECT_THROW(load({.shared_bytes = most_bytes + 16}), DoesNotFit);
  if (!jit.card().has_clusters()) return;
  EXPECT_NE(load({.blocks = 8, .threads = 128, .layers = 3, .cluster = 8}), nullptr);
  EXPECT_THROW(load({.blocks = 64, .cluster = 64}), DoesNotFit);
}

}  // namespace
}  // namespace braid::cuda
