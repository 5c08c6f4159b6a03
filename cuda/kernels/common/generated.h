#pragma once

// The host's half of prelude.cuh.

#include <braid/cuda/kernels/common/divisor.h>
#include <braid/cuda/kernels/common/tensor_map.h>
#include <braid/cuda/kernels/common/window_map.h>
#include <braid/cuda/lowering.h>
#include <braid/ir/operators/fusion.h>

#include <cstddef>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace braid::cuda {

/// What a kernel knows of a view's length if the model's sizes are open.
enum class Length : std::uint8_t {
  Fixed,   ///< All: it is compiled in.
  Packed,  ///< Which packs divide it, and are aligned.
  Ragged,  ///< Nothing.
};

using MapShape = std::variant<TensorMapShape, WindowMapShape>;

/// Specialises a kernel by writing the definitions that it needs. The path "rows/scan" stands for
/// the kernel `scan` in kernels/rows/scan.cuh. All the text comes from numbers and from Braid's own
/// tables, never from a user's names.
class KernelSource {
 public:
  KernelSource(const Lowering& lowering, std::string path);

  /// Gives the kernel the next place in `Operands` for the instruction's operand, and returns that.
  std::size_t add_slot(std::size_t operand);

  /// The type that stands for a size, a stride or an offset, which is a multiple of `factor`. It is
  /// `Given<...>` if sizes are open, and otherwise `Fixed<...>`.
  std::string number(std::int64_t value, std::int64_t factor = 1);

  /// The type `Axis<...>`.
  std::string axis(std::int64_t size, std::int64_t stride);

  /// The type `View<...>` that moves through `operand` as `view` does. The kernel may add any sum
  /// of multiples of `shifts` to its addresses.
  std::string view(std::size_t operand, const View& view, const Strides& shifts = {},
                   Length length = Length::Packed);

  /// The type `Rows<...>`.
  std::string rows(std::size_t operand, const View& across, const View& along,
                   Length length = Length::Packed);

  /// `whole` as rows along `axis`.
  std::string rows(std::size_t operand, const View& whole, std::int64_t axis,
                   Length length = Length::Packed);

  void define_type(std::string_view name, std::string_view type);
  void define_index(std::string_view name, std::int64_t value);
  void define_size(std::string_view name, std::int64_t value);  ///< An object of a `number` type.
  void define_flag(std::string_view name, bool value);
  void define_number(std::string_view name, double value);

  /// Defines BRAID_KIND as the opcode.
  void define_kind();

  /// A function with an argument for each input, of these `types`. It returns the last
  /// value, or else the C++ expression `result`, in which value N is called vN.
  void define_function(std::string_view name, const Expression& expression,
                       const std::vector<DType>& types, const std::string& result = {});

  /// The same for an epilogue, whose results `convert_pack` must then take to the output's type.
  /// For bytes it needs requantize.cuh.
  void define_result_function(std::string_view name, const Expression& epilogue,
                              const std::vector<DType>& types);

  /// The type that `type_of` gives for `operand`, inside its prologue or epilogue if it has one.
  std::string wrapped(std::size_t operand, const std::function<std::string(std::size_t)>& type_of);

  /// The function `activate`, which is a product's epilogue. A relu is left to a floor.
  void define_activation();

  /// Gives the kernel the next TensorMap of its second parameter. `matrix` is of bytes or halves,
  /// with contiguous rows that are aligned to 16 bytes. A box is 128 bytes wide. See
  /// TensorMapShape for `run`.
  void add_tensor_map(std::size_t operand, const View& matrix, int box_rows, int run = 0);

  void add_window_map(WindowMapShape map, int box_rows);

  void add_code(std::string_view code);

  /// Keeps the kernel off the card until the one before it has ended.
  void start_late() { starts_early_ = false; }

  /// `extra` is the kernel's last parameter, if it has one.
  [[nodiscard]] KernelPointer build(LaunchShape shape, double cost_us,
                                    std::span<const std::byte> extra = {}) const;

 private:
  std::string layout(const View& view, Length length);

  const Lowering& lowering_;
  std::string path_;
  std::vector<View> operands_;
  bool is_wide_;
  std::vector<std::size_t> slots_;
  std::vector<Divisor> given_;
  std::vector<MapShape> maps_;
  std::string definitions_;
  bool starts_early_ = true;
};

/// The types `Fixed<...>` and `List<...>`.
[[nodiscard]] std::string fixed_number(std::int64_t value);
[[nodiscard]] std::string list_of(const std::vector<std::string>& types);

/// Whether a window's corner, from which addresses are counted, can lie very far outside the input.
[[nodiscard]] bool is_padded_far(const Instruction& instruction);

/// 32-bit arithmetic is much faster. This leaves a margin for threads past the end, and padding.
[[nodiscard]] bool needs_wide_index(const Instruction& instruction);

/// Enough blocks for `threads` threads.
[[nodiscard]] LaunchShape spread(std::int64_t threads);

/// How many neighbouring elements a thread should take: a power of two that divides `length`, up to
/// 16 bytes of `dtype`, but fewer if `total` elements would then leave the card short of threads.
[[nodiscard]] int choose_vector_width(const Lowering& lowering, std::int64_t length,
                                      std::int64_t total, DType dtype);

[[nodiscard]] constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

/// Elementwise work on some of an instruction's operands, with the output last.
struct Operand {
  std::size_t index;
  View view;
};

[[nodiscard]] KernelPointer make_elementwise(const Lowering& lowering, const Expression& expression,
                                             const std::vector<Operand>& operands);

/// What Braid's simple kernels cost before they move a byte, and how fast they then compute.
constexpr double kernel_start_us = 1.8;
constexpr double scalar_operations_per_us = 5e4;

/// Whether the next product is unlikely to fit beside a block, and so to fetch its weights early.
[[nodiscard]] inline bool leaves_no_room(int shared_bytes, const Card& card) {
  return card.has_early_launch() && 3 * shared_bytes > 2 * card.shared_bytes_per_block;
}

/// What the next product then loses.
constexpr double late_start_us = 1.1;

}  // namespace braid::cuda
