#include <braid/engine/state/bindings.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <optional>
#include <string_view>
#include <utility>

namespace braid {
namespace {

/// The texts for which the stars of `pattern` stand in `name`, each as short as it can be.
std::optional<std::vector<std::string_view>> match(std::string_view pattern,
                                                   std::string_view name) {
  std::vector<std::string_view> texts;
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name ? std::optional(texts) : std::nullopt;
  if (!name.starts_with(pattern.substr(0, star))) return std::nullopt;
  for (std::size_t at = star; star != std::string_view::npos;) {
    const std::size_t next = pattern.find('*', star + 1);
    const std::string_view piece = pattern.substr(star + 1, next - star - 1);
    const bool is_last = next == std::string_view::npos;
    const std::size_t found = is_last ? name.rfind(piece) : name.find(piece, at);
    if (found == std::string_view::npos || found < at || (is_last && !name.ends_with(piece)))
      return std::nullopt;
    texts.push_back(name.substr(at, found - at));
    at = found + piece.size();
    star = next;
  }
  return texts;
}

std::string fill(std::string_view pattern, const std::vector<std::string_view>& texts) {
  std::string name;
  auto text = texts.begin();
  for (const char c : pattern) name += c == '*' ? *text++ : std::string_view(&c, 1);
  return name;
}

std::string listed(const std::vector<Port>& ports) {
  constexpr std::size_t most = 8;
  std::vector<std::string_view> names;
  for (const Port& port : ports) {
    if (names.size() < most) names.push_back(port.name);
  }
  return fmt::format("'{}'{}", fmt::join(names, "', '"), ports.size() > most ? " and more" : "");
}

/// Whether the name of a size is a formula with this one in it, as "past + 1" is with "past".
bool mentions(std::string_view formula, std::string_view name) {
  const auto is_in_a_name = [&](std::size_t at) {
    return at < formula.size() &&
           (std::isalnum(static_cast<unsigned char>(formula[at])) != 0 || formula[at] == '_');
  };
  for (std::size_t at = 0; (at = formula.find(name, at)) != std::string_view::npos; ++at) {
    if ((at == 0 || !is_in_a_name(at - 1)) && !is_in_a_name(at + name.size())) return true;
  }
  return false;
}

/// By the name of each input that is state, its output.
std::map<std::string, std::string> pair_up(const Options& options, const std::vector<Port>& inputs,
                                           const std::vector<Port>& outputs) {
  std::map<std::string, std::string> pairs;
  for (const auto& [input, output] : options.state) {
    BRAID_REQUIRE(std::ranges::count(input, '*') == std::ranges::count(output, '*'),
                  "the state '{}={}' needs as many stars on each side", input, output);
    bool has_matched = false;
    for (const Port& port : inputs) {
      const auto texts = match(input, port.name);
      if (!texts) continue;
      has_matched = true;
      const std::string name = fill(output, *texts);
      BRAID_REQUIRE(std::ranges::count(outputs, name, &Port::name) > 0,
                    "the state '{}' needs the output '{}', but the model has only {}", port.name,
                    name, listed(outputs));
      BRAID_REQUIRE(pairs.emplace(port.name, name).first->second == name,
                    "the state '{}' is given both '{}' and '{}'", port.name, pairs[port.name],
                    name);
    }
    BRAID_REQUIRE(has_matched, "no input matches the state '{}'; the model has {}", input,
                  listed(inputs));
  }
  return pairs;
}

}  // namespace

StateBindings::StateBindings(const Options& options, std::vector<Port> inputs,
                             const std::vector<Port>& outputs)
    : capacity_(options.capacity) {
  BRAID_REQUIRE(options.capacity >= 0, "the capacity cannot be {}", options.capacity);
  const std::map<std::string, std::string> pairs = pair_up(options, inputs, outputs);
  std::vector<Port> others = inputs;
  std::erase_if(others, [&](const Port& port) { return pairs.contains(port.name); });
  std::erase_if(inputs, [&](const Port& port) { return !pairs.contains(port.name); });
  for (const Port& port : inputs) bind(port, pairs.at(port.name), others);
  find_growing_inputs(others);
}

void StateBindings::bind(const Port& port, const std::string& output,
                         const std::vector<Port>& others) {
  BRAID_REQUIRE(port.dtype && port.shape, "the model declares no {} for the state '{}'",
                port.dtype ? "shape" : "type", port.name);
  const auto find_source = [&](const std::string& name) {
    for (const Port& other : others) {
      for (std::size_t axis = 0; other.shape && axis < other.shape->size(); ++axis) {
        if ((*other.shape)[axis] == Size(name)) sources_.try_emplace(name, Place{other.name, axis});
      }
    }
    return sources_.contains(name);
  };
  Axes open;
  for (std::int64_t axis = 0; axis < std::ssize(*port.shape); ++axis) {
    const Size& size = (*port.shape)[axis];
    const auto* name = std::get_if<std::string>(&size);
    if (name != nullptr ? !find_source(*name) : size == Size(0)) open.push_back(axis);
  }
  // Of two, a first axis is the batch, whatever the exporter has called it.
  const auto* first = open.empty() ? nullptr : std::get_if<std::string>(&port.shape->front());
  if (open.size() > 1 && open[0] == 0 && first != nullptr && !others.empty() && others[0].shape &&
      !others[0].shape->empty()) {
    sources_.emplace(*first, Place{others[0].name, 0});
    open.erase(open.begin());
  }
  BRAID_REQUIRE(open.size() <= 1,
                "the state '{}' is {}, and can grow along only one axis; give the other sizes "
                "with --dim",
                port.name, describe_type(port));
  kept_.push_back({port.name, output, open.empty() ? std::nullopt : std::optional(open[0])});
  ports_.push_back(port);
  grows_ = grows_ || !open.empty();
}

void StateBindings::find_growing_inputs(const std::vector<Port>& others) {
  if (!grows_) return;
  const auto first =
      std::ranges::find_if(kept_, [](const Kept& one) { return one.axis.has_value(); });
  const auto* rows =
      std::get_if<std::string>(&ports_[first - kept_.begin()].shape->at(*first->axis));
  for (const Port& port : others) {
    for (std::int64_t axis = 0; port.shape && axis < std::ssize(*port.shape); ++axis) {
      const auto* name = std::get_if<std::string>(&(*port.shape)[axis]);
      if (name == nullptr) continue;
      const bool is_mask = port.name == "attention_mask" && axis + 1 == std::ssize(*port.shape);
      if (is_mask || name->starts_with("total") || (rows != nullptr && mentions(*name, *rows)))
        growing_inputs_[port.name] = axis;
    }
  }
}

InputTypes StateBindings::first_types(const InputTypes& given) const {
  InputTypes types;
  for (std::size_t i = 0; i < kept_.size(); ++i) {
    TensorType& type = types[kept_[i].input] = {*ports_[i].dtype, {}};
    for (const Size& size : *ports_[i].shape) {
      const auto* name = std::get_if<std::string>(&size);
      if (name == nullptr || kept_[i].axis == std::ssize(type.shape)) {
        type.shape.push_back(name == nullptr ? std::get<std::int64_t>(size) : 0);
        continue;
      }
      const auto& [input, axis] = sources_.at(*name);
      const TensorType& source = given.at(input);
      BRAID_REQUIRE(axis < source.shape.size(), "input '{}' is {}, which has no size '{}'", input,
                    to_string(source), *name);
      type.shape.push_back(source.shape[axis]);
    }
  }
  return types;
}

std::int64_t StateBindings::first_capacity(const InputTypes& types) const {
  if (capacity_ > 0) return capacity_;
  constexpr std::size_t most_rows = 1024;
  constexpr std::size_t most_bytes = 256 << 20;
  std::size_t row_bytes = 0;
  for (const Kept& each : kept_) {
    if (!each.axis) continue;
    TensorType row = types.at(each.input);
    row.shape[*each.axis] = 1;
    row_bytes += row.bytes();
  }
  const std::size_t rows = most_bytes / std::max<std::size_t>(row_bytes, 1);
  return static_cast<std::int64_t>(std::bit_floor(std::clamp<std::size_t>(rows, 1, most_rows)));
}

}  // namespace braid
