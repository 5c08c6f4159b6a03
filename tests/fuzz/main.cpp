// libFuzzer's entry points. `--reader=NAME` chooses what is fuzzed. Any exception but a refusal is
// a find.

#include <braid/ir/error.h>
#include <braid/ir/limits.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "fuzz/onnx_mutator.h"
#include "fuzz/readers.h"
#include "fuzz/word_mutator.h"
#include "support/folder.h"

namespace {

const braid::fuzz::Reader* chosen_reader = nullptr;

// The readers get a machine with very little memory, so that large sizes cost no time.
constexpr std::size_t largest_block = 256 << 10;
thread_local bool is_reading = false;

}  // namespace

bool braid::limits::fits_in_memory(std::size_t bytes) { return bytes <= largest_block; }

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return is_reading && bytes > largest_block ? nullptr : std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's.
extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const braid::fuzz::Reader& reader : braid::fuzz::all_readers()) {
    const std::string flag = "--reader=" + std::string(reader.name);
    if (std::count(*arguments, *arguments + *count, flag) > 0) chosen_reader = &reader;
  }
  if (chosen_reader != nullptr) return 0;
  std::fputs("give --reader=NAME, with a name from tests/fuzz/readers.cpp\n", stderr);
  std::exit(2);
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most,
                                    unsigned seed) {
  if (seed % 3 != 0) {
    const std::string input(data, data + size);
    const std::string changed = chosen_reader->name == "onnx"
                                    ? braid::fuzz::mutate_onnx(input, seed).value_or(input)
                                    : braid::fuzz::mutate_words(input, seed);
    if (changed != input && changed.size() <= most)
      return std::copy(changed.begin(), changed.end(), data) - data;
  }
  // Inputs grow slowly, or reading long ones would take all the time.
  return LLVMFuzzerMutate(data, size, std::min(most, size + 32));
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const braid::testing::Folder folder;
  const auto file =
      folder.write(chosen_reader->file_name, {reinterpret_cast<const char*>(data), size});
  is_reading = true;
  try {
    chosen_reader->read(file);
  } catch (const braid::InputError&) {
  } catch (const std::bad_alloc&) {
  }
  is_reading = false;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
