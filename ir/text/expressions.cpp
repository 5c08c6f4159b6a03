#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/parse_number.h>
#include <braid/ir/require.h>
#include <braid/ir/text/expressions.h>

#include <fmt/format.h>

#include <sstream>

namespace braid::text {
namespace {

Expression parse(const std::string& text, std::size_t inputs) {
  Expression expression{inputs};
  std::istringstream steps(text);
  for (std::string step; std::getline(steps, step, ';');) {
    std::istringstream words(step);
    std::string word;
    std::string dtype_name;
    words >> word >> dtype_name;
    const std::optional<float> literal = parse_number<float>(word);
    if (literal && dtype_name.empty() && expression.empty()) {
      expression.literals.push_back(*literal);
      continue;
    }
    std::vector<std::size_t> arguments;
    for (std::size_t argument = 0; words >> argument;) {
      BRAID_REQUIRE(argument < inputs + expression.literals.size() + expression.steps.size(),
                    "{} uses a value that comes later", word);
      arguments.push_back(argument);
    }
    const std::optional<DType> dtype = parse_dtype(dtype_name);
    BRAID_REQUIRE(dtype && words.eof(), "'{}' is not of the form OPCODE TYPE VALUE...", step);
    const std::optional<Opcode> opcode = parse_opcode(word);
    BRAID_REQUIRE(opcode, "there is no elementwise opcode '{}'", word);
    expression.steps.push_back({*opcode, std::move(arguments), *dtype});
  }
  BRAID_REQUIRE(!expression.empty(), "the expression is empty");
  return expression;
}

std::string print(const Expression& expression) {
  std::string text;
  for (const float literal : expression.literals) text += fmt::format("{}; ", literal);
  for (const Expression::Step& step : expression.steps) {
    text +=
        fmt::format("{} {} {}{}", to_string(step.opcode), to_string(step.dtype),
                    fmt::join(step.arguments, " "), &step == &expression.steps.back() ? "" : "; ");
  }
  return text;
}

template <class T>
T take(Instruction& instruction, const std::string& name, T fallback) {
  T value = attribute(instruction.attributes, name, std::move(fallback));
  instruction.attributes.erase(name);
  return value;
}

Expression take_part(Instruction& instruction, const std::string& name) {
  const auto extras = take<std::int64_t>(instruction, name + "_inputs", 0);
  BRAID_REQUIRE(extras >= 0 && extras < std::ssize(instruction.inputs), "'{}_inputs' cannot be {}",
                name, extras);
  return parse(take<std::string>(instruction, name, ""), 1 + extras);
}

std::string prologue_name(std::size_t input) {
  return input == 0 ? "prologue" : fmt::format("prologue{}", input);
}

}  // namespace

void read_expressions(Instruction& instruction) {
  const auto has = [&](std::string_view name) { return instruction.attributes.contains(name); };
  if (instruction.inputs.empty()) return;
  Expression& epilogue = instruction.epilogue;
  if (has("expression") && (instruction.opcode == op::fused || instruction.opcode == op::update))
    epilogue = parse(take<std::string>(instruction, "expression", ""), instruction.inputs.size());
  if (has("activation") && is_product(instruction)) {
    const auto text = take<std::string>(instruction, "activation", "");
    if (text != "none") epilogue = text == "relu" ? relu_for(instruction) : parse(text, 1);
  }
  for (std::size_t input = 0; input < traits_of(instruction).wrapped_inputs; ++input) {
    const std::string name = prologue_name(input);
    if (has(name)) instruction.prologues[input] = take_part(instruction, name);
    if (has("epilogue")) epilogue = chain(epilogue, take_part(instruction, "epilogue"));
  }
}

Attributes spelt_attributes(const Instruction& instruction) {
  Attributes attributes = instruction.attributes;
  const auto add_part = [&](const std::string& name, const Expression& part) {
    attributes[name] = print(part);
    if (part.inputs > 1) attributes[name + "_inputs"] = static_cast<std::int64_t>(part.inputs - 1);
  };
  for (const auto& [input, part] : instruction.prologues) add_part(prologue_name(input), part);
  const Expression& epilogue = instruction.epilogue;
  if (epilogue.empty()) return attributes;
  if (family_of(instruction) == Family::Elementwise) {
    attributes["expression"] = print(epilogue);
  } else if (is_product(instruction) && epilogue.inputs == 1) {
    attributes["activation"] =
        activation_of(instruction) == Activation::Relu ? "relu" : print(epilogue);
  } else {
    add_part("epilogue", epilogue);
  }
  return attributes;
}

}  // namespace braid::text
