#include <braid/ir/builder.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/text.h>
#include <braid/ir/text/embedding.h>
#include <braid/ir/text/expressions.h>
#include <braid/ir/text/literals.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>

namespace braid::text {
namespace {

std::optional<std::int64_t> read_bound(Scanner& scanner) {
  const char next = scanner.peek();
  if (next == ':' || next == ',' || next == ']') return std::nullopt;
  return read_integer(scanner);
}

/// As in `x[1, 2:6]`.
View read_subscripts(Scanner& scanner, const View& whole) {
  Builder unused;
  Value value(unused, whole);
  std::int64_t axis = 0;
  scanner.items_until(']', [&] {
    const std::optional<std::int64_t> start = read_bound(scanner);
    if (!scanner.accept(':')) {
      if (!start) scanner.unexpected("an index or a slice");
      value = value.select(axis, *start);
      return;
    }
    const std::optional<std::int64_t> stop = read_bound(scanner);
    const std::int64_t step = scanner.accept(':') ? read_bound(scanner).value_or(1) : 1;
    value = value.slice(axis++, start.value_or(step > 0 ? 0 : -1),
                        stop.value_or(step > 0 ? INT64_MAX : INT64_MIN), step);
  });
  return value.view();
}

/// As in `x{shape=[3, 2], strides=[1, 3], offset=0}`.
View read_layout(Scanner& scanner, View view) {
  Attributes fields;
  scanner.items_until('}', [&] {
    const std::string_view name = scanner.word("shape, strides or offset");
    BRAID_REQUIRE(name == "shape" || name == "strides" || name == "offset",
                  "a view has shape, strides and offset, but no '{}'", name);
    scanner.expect('=');
    BRAID_REQUIRE(fields.emplace(name, read_attribute(scanner)).second, "'{}' is given twice",
                  name);
  });
  view.shape = attribute(fields, "shape", view.shape);
  static_cast<void>(view.size());
  view.strides = attribute(fields, "strides", row_major_strides(view.shape));
  view.offset = attribute<std::int64_t>(fields, "offset", 0);
  BRAID_REQUIRE(view.strides.size() == view.shape.size(), "a view needs a stride for each axis");
  return view;
}

/// What stands left of a '=', or alone on a line: a tensor to declare, or a view of an earlier one.
struct Target {
  Handle handle;
  Tensor tensor;
  bool has_type = false;
  std::optional<View> view;
};

class Parser {
 public:
  /// `line` is kept at the start of the statement at fault. With `fetch`, the program is embedded.
  Parser(Scanner& scanner, std::size_t& line, FetchValue fetch, int depth = 0)
      : scanner_(scanner), line_(line), fetch_(std::move(fetch)), depth_(depth) {}

  Embedded parse() {
    if (!fetch_ && depth_ == 0) read_version();
    while (scanner_.find_statement() && !(fetch_ && scanner_.peek() == '[')) {
      line_ = scanner_.line();
      if (depth_ > 0 && is_alone_on_line("end")) break;
      read_statement();
      scanner_.end_statement();
    }
    apply_order(Role::Input, program_.inputs);
    apply_order(Role::Output, program_.outputs);
    try {
      validate(program_);
    } catch (const InputError& error) {
      blame(error.what());
      throw;
    }
    return {std::move(program_), std::move(tensors_), std::move(labels_)};
  }

 private:
  struct Order {
    std::vector<TensorId> ids;
    std::size_t line = 0;
  };

  void read_version() {
    scanner_.find_statement();
    line_ = scanner_.line();
    if (!scanner_.accept_word("braid")) {
      scanner_.unexpected(fmt::format("the first line 'braid {}'", format_version));
    }
    if (const std::int64_t version = read_integer(scanner_); version != format_version) {
      fail<UnsupportedError>("this is version {} of the text form, and this Braid reads version {}",
                             version, format_version);
    }
    scanner_.end_statement();
  }

  /// No word is reserved: one is a keyword only if a name follows it.
  bool accept_keyword(std::string_view keyword) {
    Scanner ahead = scanner_;
    if (!ahead.accept_word(keyword) || !ahead.at_handle()) return false;
    scanner_ = ahead;
    return true;
  }

  [[nodiscard]] bool is_alone_on_line(std::string_view word) const {
    Scanner ahead = scanner_;
    return ahead.accept_word(word) && ahead.peek() == '\n';
  }

  /// They follow their instruction's line, each between `body` and `end`.
  void read_bodies(Instruction& instruction) {
    constexpr int deepest = 64;
    if (depth_ == deepest) fail<UnsupportedError>("bodies are nested over {} deep", deepest);
    const std::size_t own_line = line_;
    while (instruction.bodies.size() < (instruction.opcode == op::branch ? 2 : 1)) {
      scanner_.end_statement();
      scanner_.find_statement();
      const std::size_t first_line = line_ = scanner_.line();
      if (!scanner_.accept_word("body")) scanner_.unexpected("'body'");
      scanner_.end_statement();
      instruction.bodies.push_back(std::make_shared<const Program>(
          Parser(scanner_, line_, fetch_, depth_ + 1).parse().program));
      line_ = first_line;
      BRAID_REQUIRE(scanner_.accept_word("end"), "this body has no 'end'");
    }
    line_ = own_line;
  }

  void read_statement() {
    check_interrupt();
    if (accept_keyword("inputs")) return read_order(Role::Input);
    if (accept_keyword("outputs")) return read_order(Role::Output);
    std::optional<std::string_view> label;
    if (scanner_.accept('@')) label = scanner_.word("a label");

    std::vector<Target> targets = {read_target()};
    Target& first = targets.front();
    const bool has_value = first.tensor.role == Role::Constant || first.tensor.role == Role::State;
    if (!label && !first.view && (has_value || scanner_.peek() == '\n')) {
      if (!first.has_type) scanner_.unexpected("':' and a type");
      if (has_value) {
        scanner_.expect('=');
        first.tensor.value = read_value(first.tensor.type);
      }
      declare(first);
      return;
    }
    while (scanner_.accept(',')) targets.push_back(read_target());
    scanner_.expect('=');
    read_instruction(targets);
    BRAID_REQUIRE(!label || labels_.emplace(*label, program_.instructions.size() - 1).second,
                  "the label @{} is taken", *label);
  }

  Array read_value(const TensorType& type) {
    if (!fetch_ || !scanner_.accept_word("stored")) return read_array(scanner_, type);
    scanner_.expect('(');
    Array value = fetch_(scanner_.string());
    scanner_.expect(')');
    return value;
  }

  Target read_target() {
    Target target;
    Tensor& tensor = target.tensor;
    tensor.is_mutable = accept_keyword("mutable");
    tensor.on_host = accept_keyword("host");
    bool declares = tensor.is_mutable || tensor.on_host;
    for (const Role role :
         {Role::Input, Role::Output, Role::Constant, Role::State, Role::Temporary}) {
      if (!accept_keyword(to_string(role))) continue;
      tensor.role = role;
      tensor.is_mutable = tensor.is_mutable || role == Role::State;
      declares = true;
      break;
    }
    target.handle = scanner_.handle();
    tensor.name = target.handle.name;
    target.has_type = scanner_.accept(':');
    if (target.has_type) {
      tensor.type = read_type(scanner_);
    } else if (!declares && (tensors_.contains(target.handle) || scanner_.peek() == '[' ||
                             scanner_.peek() == '{')) {
      target.view = read_operand(target.handle);
    }
    return target;
  }

  View declare(const Target& target) {
    const Tensor& tensor = target.tensor;
    const TensorId id = program_.tensors.size();
    const auto [entry, is_new] = tensors_.emplace(target.handle, id);
    BRAID_REQUIRE(is_new, "{} is already declared, on line {}", to_string(target.handle),
                  tensor_lines_[entry->second]);
    BRAID_REQUIRE(tensor.role == Role::Temporary || tensor.role == Role::Constant ||
                      interface_.emplace(tensor.role, tensor.name).second,
                  "two {} tensors are named {}", to_string(tensor.role), quote(tensor.name));
    if (tensor.role == Role::Input) program_.inputs.push_back(id);
    if (tensor.role == Role::Output) program_.outputs.push_back(id);
    program_.tensors.push_back(tensor);
    tensor_lines_.push_back(line_);
    return whole_view(id, tensor.type);
  }

  [[nodiscard]] TensorId find(const Handle& handle) const {
    const auto found = tensors_.find(handle);
    BRAID_REQUIRE(found != tensors_.end(), "no earlier line declares {}", to_string(handle));
    return found->second;
  }

  View read_operand(const Handle& handle) {
    const TensorId id = find(handle);
    const View whole = whole_view(id, program_.tensors[id].type);
    if (scanner_.accept('[')) return read_subscripts(scanner_, whole);
    return scanner_.accept('{') ? read_layout(scanner_, whole) : whole;
  }

  void read_argument(Instruction& instruction) {
    const Handle handle = scanner_.handle();
    if (handle.number.empty() && scanner_.accept('=')) {
      BRAID_REQUIRE(instruction.attributes.emplace(handle.name, read_attribute(scanner_)).second,
                    "the attribute {} is given twice", quote(handle.name));
    } else {
      instruction.inputs.push_back(read_operand(handle));
    }
  }

  void read_instruction(std::vector<Target>& targets) {
    Instruction instruction;
    instruction.opcode = opcode_named(scanner_.word("an opcode"));
    scanner_.expect('(');
    scanner_.items_until(')', [&] { read_argument(instruction); });
    read_expressions(instruction);
    read_annotations(instruction);
    if (family_of(instruction) == Family::Control) read_bodies(instruction);

    const auto is_open = [](const Target& target) { return !target.view && !target.has_type; };
    if (std::ranges::any_of(targets, is_open)) {
      const std::vector<TensorType> types = infer_results(instruction);
      BRAID_REQUIRE(types.size() == targets.size(), "{} has {} outputs, not {}",
                    to_string(instruction.opcode), types.size(), targets.size());
      for (std::size_t i = 0; i < types.size(); ++i) {
        if (is_open(targets[i])) targets[i].tensor.type = types[i];
      }
    }
    for (const Target& target : targets) {
      instruction.outputs.push_back(target.view ? *target.view : declare(target));
    }
    program_.instructions.push_back(std::move(instruction));
    instruction_lines_.push_back(line_);
  }

  void read_annotations(Instruction& instruction) {
    std::set<std::string_view> seen;
    const auto accept_once = [&](std::string_view keyword) {
      if (!scanner_.accept_word(keyword)) return false;
      BRAID_REQUIRE(seen.insert(keyword).second, "'{}' is given twice", keyword);
      return true;
    };
    while (scanner_.peek() != '\n') {
      if (accept_once("name")) {
        instruction.name = scanner_.string();
      } else if (accept_once("category")) {
        instruction.category = read_category();
      } else if (accept_once("after")) {
        do {
          instruction.after.push_back(read_earlier_label());
        } while (scanner_.peek() == '@');
      } else {
        scanner_.unexpected("'name', 'category', 'after' or the end of the line");
      }
    }
  }

  Category read_category() {
    for (const Category category :
         {Category::Inference, Category::Loss, Category::Gradient, Category::Optimisation}) {
      if (scanner_.accept_word(to_string(category))) return category;
    }
    scanner_.unexpected("inference, loss, gradient or optimisation");
  }

  InstructionId read_earlier_label() {
    scanner_.expect('@');
    const std::string_view label = scanner_.word("a label");
    BRAID_REQUIRE(labels_.contains(label), "no earlier instruction has the label @{}", label);
    return labels_[label];
  }

  void read_order(Role role) {
    BRAID_REQUIRE(!orders_.contains(role), "the {}s are listed twice", to_string(role));
    Order& order = orders_[role];
    order.line = line_;
    do {
      order.ids.push_back(find(scanner_.handle()));
    } while (scanner_.accept(','));
  }

  void apply_order(Role role, std::vector<TensorId>& ids) {
    if (!orders_.contains(role)) return;
    const Order& order = orders_[role];
    line_ = order.line;
    std::vector<TensorId> listed = order.ids;
    std::ranges::sort(listed);
    BRAID_REQUIRE(listed == ids, "this must list each {} once", to_string(role));
    ids = order.ids;
  }

  /// `validate` opens its message with the instruction or tensor at fault.
  void blame(std::string_view message) {
    for (InstructionId id = 0; id < program_.instructions.size(); ++id) {
      if (message.starts_with(describe_instruction(program_, id))) line_ = instruction_lines_[id];
    }
    // "tensor 1" also opens "tensor 12", so the last match is the right one.
    for (TensorId id = 0; id < program_.tensors.size(); ++id) {
      if (message.starts_with(describe_tensor(program_, id))) line_ = tensor_lines_[id];
    }
  }

  Scanner& scanner_;
  std::size_t& line_;
  FetchValue fetch_;
  int depth_;  ///< How many bodies it is inside.
  Program program_;
  std::map<Handle, TensorId> tensors_;
  std::set<std::pair<Role, std::string>> interface_;
  std::map<std::string_view, InstructionId> labels_;
  std::map<Role, Order> orders_;
  std::vector<std::size_t> tensor_lines_;
  std::vector<std::size_t> instruction_lines_;
};

}  // namespace

Embedded parse_embedded(Scanner& scanner, std::size_t& line, const FetchValue& fetch) {
  return Parser(scanner, line, fetch).parse();
}

}  // namespace braid::text

braid::Program braid::parse_program(std::string_view text, std::string_view file_name) {
  return text::reading(text, file_name, [](text::Scanner& scanner, std::size_t& line) {
    return text::Parser(scanner, line, nullptr).parse().program;
  });
}
