#pragma once

#include <braid/ir/program.h>

#include <deque>
#include <functional>
#include <map>
#include <memory_resource>
#include <optional>
#include <set>
#include <vector>

namespace braid::passes {

using Instructions = std::pmr::set<InstructionId>;

/// A pass asks this first, so that it costs next to nothing where it has no work.
[[nodiscard]] bool contains(const Program& program, Opcode opcode);

/// A program under edit, which knows who reads and writes each tensor. Ids and references stay
/// valid until `finish`, and new instructions take the next free ids.
///
/// Each write to a mutable tensor makes a new tensor, a *version* of it, so that an id always
/// stands for one value. A version is a temporary, or has the role of state if it must be stored
/// whoever reads it: it outlives the run, or the next version keeps a part of it. `finish` puts all
/// versions back in their *home*, the mutable tensor, which is itself the first version.
class Rewrite {
 public:
  explicit Rewrite(Program program);

  /// The instructions so far, in order.
  [[nodiscard]] std::vector<InstructionId> ids() const;

  [[nodiscard]] const Instruction& operator[](InstructionId id) const {
    return slots_[id].instruction;
  }
  [[nodiscard]] Tensor& tensor(TensorId id) { return tensors_[id].tensor; }
  [[nodiscard]] const Tensor& tensor(TensorId id) const { return tensors_[id].tensor; }
  [[nodiscard]] const Instructions& readers(TensorId id) const { return tensors_[id].readers; }
  [[nodiscard]] const Instructions& writers(TensorId id) const { return tensors_[id].writers; }

  /// The tensor in which `id` will be stored: itself, unless it is a version.
  [[nodiscard]] TensorId home(TensorId id) const { return tensors_[id].home.value_or(id); }

  /// Whether it is a version that this run writes. Copying one, such as a cache, for a product's
  /// sake would undo what writing in place saves.
  [[nodiscard]] bool is_updated(const View& view) const { return home(view.tensor) != view.tensor; }

  /// The version that `id` overwrites.
  [[nodiscard]] TensorId previous_version(TensorId id) const;

  [[nodiscard]] bool is_before(InstructionId a, InstructionId b) const;

  /// Whether `instruction` can take the place of `id` for free, because no version that it reads is
  /// overwritten by then. Otherwise `finish` would have to keep a copy.
  [[nodiscard]] bool can_run_at(InstructionId id, const Instruction& instruction) const;

  [[nodiscard]] bool is_mutable(const View& view) const { return tensor(view.tensor).is_mutable; }
  [[nodiscard]] bool is_constant(const View& view) const {
    return tensor(view.tensor).role == Role::Constant;
  }

  /// A constant, or made from constants alone, so that `fold_constants` will make it one.
  [[nodiscard]] bool is_fixed(const View& view) const {
    return is_constant(view) || tensors_[view.tensor].is_made_from_constants;
  }

  /// The number that all of `view` holds, if it is one floating constant.
  [[nodiscard]] std::optional<double> scalar_value(const View& view) const;

  [[nodiscard]] bool is_original(InstructionId id) const { return id < original_count_; }

  /// Whether it is still there, and its data alone says when it may run.
  [[nodiscard]] bool is_pure(InstructionId id) const;

  /// Whether `view` names each element of its tensor exactly once.
  [[nodiscard]] bool is_whole(const View& view) const;

  /// Whether it is pure, and its one result is all of a temporary.
  [[nodiscard]] bool defines_temporary(InstructionId id) const;

  /// The instruction that `defines_temporary` for this tensor.
  [[nodiscard]] std::optional<InstructionId> producer(TensorId id) const;

  /// Whether some of it may be ready long before the rest, as a recurrent layer's steps are. A
  /// concat counts, because `write_in_place` will dissolve it.
  [[nodiscard]] bool arrives_in_parts(TensorId id) const;

  /// The pure instruction that alone reads what `id` defines.
  [[nodiscard]] std::optional<InstructionId> sole_consumer(InstructionId id) const;

  /// A new temporary whose axes are stored in `order`; row-major if that is empty.
  View add_temporary(const TensorType& type, Axes order = {});
  View add_constant(Array value);

  void replace(InstructionId id, Instruction instruction);
  void erase(InstructionId id);
  [[nodiscard]] Instruction take(InstructionId id);  ///< Erases it too.

  /// Makes each reader of `whole`'s tensor read the paired elements of `partner` instead, if all of
  /// them can. See `carry_over`. `partner` must be an operand of a pure instruction, or new.
  bool redirect_readers(const View& whole, const View& partner,
                        const std::function<bool(const Instruction&)>& is_acceptable = {});

  /// The new instruction takes the name, category and explicit edges of the one that it goes
  /// before.
  InstructionId insert_before(InstructionId id, Instruction instruction);

  /// Inserts an instruction with one new row-major result of type `dtype`, and returns that.
  View compute_before(InstructionId id, Opcode opcode, std::vector<View> inputs, DType dtype,
                      Attributes attributes = {});

  /// Inserts a copy of `view` that is stored in `order`. It stays broadcast wherever the first
  /// `broadcast_axes` axes are.
  View copy_before(InstructionId id, const View& view, DType dtype, const Axes& order,
                   std::int64_t broadcast_axes = 0);

  [[nodiscard]] Program finish();

 private:
  struct TensorSlot {
    Tensor& tensor;
    Instructions readers;
    Instructions writers;
    bool is_made_from_constants = false;
    std::optional<TensorId> home;
    std::set<TensorId> versions;  ///< Of a home, those that have a writer. Ids follow their order.
  };

  struct InstructionSlot {
    Instruction& instruction;
    bool is_erased = false;
    bool is_awaited = false;              ///< By an explicit edge.
    bool has_effects = false;             ///< Or waits by one: see `is_pure`.
    std::optional<InstructionId> anchor;  ///< What it was inserted before.
    std::vector<InstructionId> inserted_before;

    /// Where each tensor is among the inputs. Filled on demand, and emptied by a replacement.
    std::map<TensorId, std::vector<std::size_t>> positions;
  };

  std::vector<std::size_t>& positions_of(InstructionId reader, TensorId tensor);
  TensorSlot& add_tensor(Tensor tensor);
  void number_versions();
  void store_versions();
  void keep_overwritten_versions();
  [[nodiscard]] std::optional<InstructionId> overwriter(InstructionId id, const Instruction& reader,
                                                        std::size_t input) const;
  void link(InstructionId id);
  void link_outputs(InstructionId id);
  void unlink(InstructionId id);
  void list(InstructionId id, std::vector<InstructionId>& order) const;

  // A program goes through thirty passes, most of which change little. So its parts stay where they
  // are, and what is known about them is freed all at once.
  Program program_;
  std::size_t original_count_;
  bool has_versions_ = false;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::deque<Tensor> added_tensors_{&memory_};
  std::pmr::deque<Instruction> added_instructions_{&memory_};
  std::pmr::deque<TensorSlot> tensors_{&memory_};
  std::pmr::deque<InstructionSlot> slots_{&memory_};
};

}  // namespace braid::passes
