#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/text.h>
#include <braid/ir/text/embedding.h>
#include <braid/ir/text/expressions.h>
#include <braid/ir/text/literals.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

namespace braid::text {
namespace {

/// Tensors are declared in the order of their ids, which is how the parser numbers them, and each
/// as late as that allows.
class Printer {
 public:
  /// With `store`, the program is embedded.
  Printer(const Program& program, StoreValue store)
      : program_(program), store_(std::move(store)), handles_(handles_of(program)) {
    for (InstructionId id = 0; store_ && id < program.instructions.size(); ++id) labels_[id] = 0;
    for (const Instruction& instruction : program.instructions) {
      for (const InstructionId earlier : instruction.after) labels_[earlier] = 0;
    }
    std::size_t next_label = 0;
    for (auto& [id, label] : labels_) label = next_label++;
  }

  std::string print() && {
    for (InstructionId id = 0; id < program_.instructions.size(); ++id) print_instruction(id);
    declare_below(program_.tensors.size());
    print_order("inputs", program_.inputs);
    print_order("outputs", program_.outputs);
    return std::move(text_);
  }

 private:
  [[nodiscard]] View whole_of(const View& view) const {
    return whole_view(view.tensor, program_.tensors[view.tensor].type);
  }

  [[nodiscard]] std::string declaration(TensorId id, bool is_result) const {
    const Tensor& tensor = program_.tensors[id];
    std::string words;
    if (tensor.is_mutable && tensor.role != Role::State) words += "mutable ";
    if (tensor.on_host) words += "host ";
    if (!is_result || !words.empty() || tensor.role != Role::Temporary) {
      words += fmt::format("{} ", to_string(tensor.role));
    }
    return fmt::format("{}{}: {}", words, handles_[id], to_string(tensor.type));
  }

  [[nodiscard]] std::string operand(const View& view) const {
    if (view == whole_of(view)) return handles_[view.tensor];
    std::string fields = "shape=" + braid::to_string(view.shape);
    if (view.strides != row_major_strides(view.shape)) {
      fields += ", strides=" + braid::to_string(view.strides);
    }
    if (view.offset != 0) fields += fmt::format(", offset={}", view.offset);
    return handles_[view.tensor] + '{' + fields + '}';
  }

  [[nodiscard]] std::string value_of(TensorId id) const {
    constexpr std::int64_t most_listed = 8;
    const Array& value = program_.tensors[id].value;
    if (!store_ || value.size() <= most_listed) return print_array(value);
    return fmt::format("stored({})", quote(store_(handles_[id], value)));
  }

  void declare_below(TensorId end) {
    for (; declared_ < end; ++declared_) {
      const Tensor& tensor = program_.tensors[declared_];
      text_ += declaration(declared_, false);
      if (tensor.role == Role::Constant || tensor.role == Role::State) {
        text_ += " = " + value_of(declared_);
      }
      text_ += '\n';
    }
  }

  /// Whether the instruction's own line can declare all its outputs.
  [[nodiscard]] bool declares_outputs(const Instruction& instruction) const {
    TensorId next = instruction.outputs.front().tensor;
    return next >= declared_ && std::ranges::all_of(instruction.outputs, [&](const View& view) {
             const Role role = program_.tensors[view.tensor].role;
             return view.tensor == next++ && view == whole_of(view) &&
                    (role == Role::Temporary || role == Role::Output);
           });
  }

  std::vector<std::string> print_results(const Instruction& instruction) {
    const bool declares = declares_outputs(instruction);
    std::vector<std::string> results;
    for (const View& view : instruction.outputs) {
      declare_below(declares ? view.tensor : view.tensor + 1);
      results.push_back(declares ? declaration(declared_++, true) : operand(view));
    }
    return results;
  }

  void print_instruction(InstructionId id) {
    const Instruction& instruction = program_.instructions[id];
    if (instruction.outputs.empty() && !instruction.bodies.empty()) {
      fail<UnsupportedError>("{} has no result, so text cannot hold it",
                             describe_instruction(program_, id));
    }
    if (instruction.host_task || instruction.device_task) {
      fail<UnsupportedError>("{} calls a function on the host, which text cannot hold",
                             describe_instruction(program_, id));
    }
    std::vector<std::string> arguments;
    for (const View& view : instruction.inputs) {
      declare_below(view.tensor + 1);
      arguments.push_back(operand(view));
    }
    for (const auto& [name, value] : spelt_attributes(instruction)) {
      arguments.push_back(fmt::format("{}={}", name, print_attribute(value)));
    }
    const std::vector<std::string> results = print_results(instruction);

    if (labels_.contains(id)) text_ += fmt::format("@{} ", labels_[id]);
    text_ += fmt::format("{} = {}({})", fmt::join(results, ", "), to_string(instruction.opcode),
                         fmt::join(arguments, ", "));
    if (!instruction.name.empty()) text_ += " name " + quote(instruction.name);
    if (instruction.category != Category::Inference) {
      text_ += fmt::format(" category {}", to_string(instruction.category));
    }
    if (!instruction.after.empty()) text_ += " after";
    for (const InstructionId earlier : instruction.after) {
      text_ += fmt::format(" @{}", labels_[earlier]);
    }
    text_ += '\n';
    for (const auto& body : instruction.bodies) print_body(*body);
  }

  void print_body(const Program& body) {
    text_ += "body\n";
    bool starts_line = true;
    for (const char c : Printer(body, store_).print()) {
      if (std::exchange(starts_line, c == '\n')) text_ += "  ";
      text_ += c;
    }
    text_ += "end\n";
  }

  void print_order(std::string_view keyword, const std::vector<TensorId>& ids) {
    if (std::ranges::is_sorted(ids)) return;
    std::vector<std::string_view> names(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) names[i] = handles_[ids[i]];
    text_ += fmt::format("{} {}\n", keyword, fmt::join(names, ", "));
  }

  const Program& program_;
  StoreValue store_;
  std::vector<std::string> handles_;
  std::map<InstructionId, std::size_t> labels_;
  TensorId declared_ = 0;
  std::string text_;
};

}  // namespace

std::vector<std::string> handles_of(const Program& program) {
  std::vector<std::string> handles;
  // Numbering each name by itself keeps an edit from renaming unrelated tensors.
  std::map<std::string_view, std::size_t> uses;
  for (const Tensor& tensor : program.tensors) {
    const std::size_t earlier = uses[tensor.name]++;
    const bool needs_number = earlier > 0 || tensor.name.empty();
    handles.push_back(to_string(Handle{tensor.name, needs_number ? fmt::to_string(earlier) : ""}));
  }
  return handles;
}

std::string print_embedded(const Program& program, const StoreValue& store) {
  return Printer(program, store).print();
}

}  // namespace braid::text

std::string braid::to_text(const Program& program) {
  validate(program);
  return fmt::format("braid {}\n", text::format_version) + text::Printer(program, nullptr).print();
}
