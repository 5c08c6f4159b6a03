#include <braid/ir/passes/ranges.h>
#include <braid/ir/require.h>
#include <braid/ir/training/differentiate.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/training/parameters.h>

#include <algorithm>
#include <map>
#include <set>

namespace braid::training {
namespace {

bool matches(std::string_view pattern, std::string_view name) {
  const std::size_t first = pattern.find('*');
  if (first == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, first))) return false;
  name.remove_prefix(first);
  pattern.remove_prefix(first + 1);
  for (std::size_t star = 0; (star = pattern.find('*')) != std::string_view::npos;) {
    const std::size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

/// Whether PyTorch's exporter gave the name, to a tensor that `forward` spells out.
bool is_literal(std::string_view name) { return name.find("lifted_tensor_") != name.npos; }

/// A constant that was computed from parameters is frozen when they all are.
bool is_frozen(const Program& program, const NamedConstant& constant,
               const std::vector<std::string>& patterns) {
  const auto is_match = [&](const std::string& name) { return matches_any(patterns, name); };
  const Origin* origin = find_origin(program, constant.tensors[0]);
  if (origin != nullptr && !origin->transpose_of.empty() && is_match(origin->transpose_of))
    return true;
  if (origin != nullptr && !origin->sources.empty()) {
    if (std::ranges::all_of(origin->sources, is_match)) return true;
    if (std::ranges::count(origin->sources, constant.name) > 0) return false;
  }
  return is_match(constant.name);
}

/// A pattern may also name what the exporter has folded, or left out.
void require_matches(const Program& program, const std::vector<NamedConstant>& constants,
                     const std::vector<std::string>& patterns) {
  std::vector<std::string_view> names;
  names.reserve(constants.size());
  for (const NamedConstant& constant : constants) names.emplace_back(constant.name);
  for (const auto& [name, omission] : origins_of(program).omitted) names.emplace_back(name);
  for (const auto& [name, origin] : origins_of(program).constants) {
    if (!origin.transpose_of.empty()) names.insert(names.end(), {name, origin.transpose_of});
  }
  for (const std::string& pattern : patterns) {
    BRAID_REQUIRE(std::ranges::any_of(names, [&](auto name) { return matches(pattern, name); }),
                  "no parameter matches '{}', which is to be frozen{}", pattern,
                  constants.empty() ? "" : fmt::format("; the first is '{}'", constants[0].name));
  }
}

/// The patterns, and the names under which the program has the tensors that they match.
std::vector<std::string> with_other_names(const Program& program,
                                          const std::vector<std::string>& patterns) {
  std::vector<std::string> all = patterns;
  for (const auto& [name, omission] : origins_of(program).omitted) {
    if (!omission.tied_to.empty() && matches_any(patterns, name)) all.push_back(omission.tied_to);
  }
  for (const auto& [name, origin] : origins_of(program).constants) {
    if (!origin.transpose_of.empty() && matches_any(patterns, name))
      all.push_back(origin.transpose_of);
  }
  return all;
}

}  // namespace

std::vector<NamedConstant> named_constants(const Program& program) {
  std::map<TensorId, std::string> scopes;
  for (const Instruction& instruction : program.instructions) {
    for (const View& input : instruction.inputs) {
      const Tensor& tensor = program.tensors[input.tensor];
      if (tensor.role == Role::Constant && !tensor.name.empty() && is_floating(input.dtype) &&
          tensor.value.size() > 0 &&
          (!tensor.type.shape.empty() || find_origin(program, input.tensor) != nullptr)) {
        scopes.try_emplace(input.tensor, instruction.name);
      }
    }
  }
  std::vector<NamedConstant> constants;
  std::map<std::pair<std::string, const std::byte*>, std::size_t> places;
  std::set<std::string> names;
  for (const auto& [id, scope] : scopes) {
    const Tensor& tensor = program.tensors[id];
    const auto [place, is_new] =
        places.try_emplace({tensor.name, tensor.value.bytes().data()}, constants.size());
    if (is_new) constants.push_back({tensor.name, {}});
    constants[place->second].tensors.push_back(id);
    names.insert(tensor.name);
  }
  if (names.size() == constants.size()) return constants;

  names.clear();
  for (NamedConstant& constant : constants) {
    const std::string& scope = scopes[constant.tensors[0]];
    const std::string stem = scope.empty() ? constant.name : scope + "/" + constant.name;
    constant.name = stem;
    for (int count = 2; !names.insert(constant.name).second; ++count)
      constant.name = fmt::format("{}#{}", stem, count);
  }
  return constants;
}

bool is_weight(const Program& program, const NamedConstant& constant) {
  if (const Origin* origin = find_origin(program, constant.tensors[0]))
    return origin->kind != Origin::Kind::Fixed;
  return !is_literal(constant.name) &&
         passes::magnitude_of(program.tensors[constant.tensors[0]].value).is_finite;
}

bool is_parameter(const Program& program, const NamedConstant& constant) {
  if (const Origin* origin = find_origin(program, constant.tensors[0]))
    return origin->kind == Origin::Kind::Parameter;
  return !constant.name.ends_with("running_mean") && !constant.name.ends_with("running_var") &&
         is_weight(program, constant);
}

bool matches_any(const std::vector<std::string>& patterns, std::string_view name) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return matches(pattern, name); });
}

std::vector<NamedConstant> trainable_constants(const Program& program,
                                               const std::vector<std::string>& frozen) {
  std::vector<NamedConstant> constants = named_constants(program);
  require_matches(program, constants, frozen);
  const std::vector<std::string> patterns = with_other_names(program, frozen);
  const std::vector<bool> is_reached = find_reached(program);
  std::erase_if(constants, [&](const NamedConstant& constant) {
    return std::ranges::none_of(constant.tensors, [&](TensorId id) { return is_reached[id]; }) ||
           is_frozen(program, constant, patterns) || !is_parameter(program, constant);
  });
  return constants;
}

std::vector<std::string> untrained_names(const Program& program,
                                         const std::vector<std::string>& trained) {
  std::set<std::string> names;
  for (const NamedConstant& constant : named_constants(program)) {
    const bool is_recorded = find_origin(program, constant.tensors[0]) != nullptr;
    if (is_recorded ? is_weight(program, constant) : !is_literal(constant.name))
      names.insert(constant.name);
  }
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    const Tensor& tensor = program.tensors[id];
    if (tensor.role == Role::Constant && !tensor.name.empty() && is_floating(tensor.type.dtype) &&
        tensor.type.shape.empty() && !is_literal(tensor.name) &&
        find_origin(program, id) == nullptr) {
      names.insert(tensor.name);
    }
  }
  for (const std::string& name : trained) names.erase(name);
  return {names.begin(), names.end()};
}

}  // namespace braid::training
