#include <braid/ir/array_view.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/require.h>
#include <braid/ir/training/fit.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/view.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace braid::training {
namespace {

using Constants = std::map<std::string, std::vector<TensorId>, std::less<>>;
using Sizes = std::map<std::string, std::int64_t>;

Constants by_name(const std::vector<NamedConstant>& named) {
  Constants constants;
  for (const NamedConstant& constant : named) constants[constant.name] = constant.tensors;
  return constants;
}

/// Those that could be trained, under the names of parameters, and the rest under their own.
Constants all_constants(const Program& program) {
  Constants constants = by_name(named_constants(program));
  std::set<TensorId> listed;
  for (const auto& [name, ids] : constants) listed.insert(ids.begin(), ids.end());
  Constants rest;
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    const Tensor& tensor = program.tensors[id];
    if (tensor.role == Role::Constant && !tensor.name.empty() && !listed.contains(id))
      rest[tensor.name].push_back(id);
  }
  constants.merge(rest);
  return constants;
}

/// Without what DataParallel and torch.compile add to the names of a `state_dict`.
std::string unwrapped(std::string name) {
  constexpr std::string_view compiled = "_orig_mod.";
  constexpr std::string_view parallel = "module.";
  for (std::size_t at = 0; (at = name.find(compiled)) != name.npos;)
    name.erase(at, compiled.size());
  return name.starts_with(parallel) ? name.substr(parallel.size()) : name;
}

Array transpose(const Array& matrix) {
  const View view = transposed(whole_view(0, matrix.type()));
  return derive("transposed", {matrix}, view.type(),
                [view](std::span<const Array> sources) { return copy_of(sources[0], view); });
}

class Fitter {
 public:
  Fitter(Program program, SavedBy saved_by)
      : program_(std::move(program)), origins_(origins_of(program_)), saved_by_(saved_by) {}

  Fitted run(const Snapshot& given) {
    rename(given);
    if (saved_by_ == SavedBy::Braid) follow_twins();
    undo_transposes();
    program_.origins = std::make_shared<const Origins>(origins_);
    constants_ = all_constants(program_);
    find_missing();
    std::erase_if(snapshot_, [&](const auto& entry) {
      return entry.first.starts_with(parameter_prefix) &&
             !check(entry.first.substr(parameter_prefix.size()), entry.second);
    });
    keep_recovered();
    Fitted fitted{std::move(program_), std::move(snapshot_)};
    for (const auto& [name, size] : missing_) fitted.missing.push_back(name);
    return fitted;
  }

 private:
  [[nodiscard]] bool is_given(std::string_view name) const {
    return snapshot_.contains(parameter_key(name));
  }

  void rename(const Snapshot& given) {
    std::set<std::string, std::less<>> known;
    for (const auto& [name, ids] : all_constants(program_)) known.insert(name);
    for (const auto& [name, origin] : origins_.constants) known.insert(origin.transpose_of);
    for (const auto& [name, omission] : origins_.omitted) known.insert(name);
    for (const auto& [key, value] : given) {
      if (!key.starts_with(parameter_prefix)) {
        snapshot_[key] = value;
        continue;
      }
      std::string name = key.substr(parameter_prefix.size());
      if (!known.contains(name) && known.contains(unwrapped(name))) name = unwrapped(name);
      const auto omission = origins_.omitted.find(name);
      if (omission != origins_.omitted.end() && !omission->second.tied_to.empty())
        name = omission->second.tied_to;
      const auto [entry, is_new] = snapshot_.emplace(parameter_key(name), value);
      BRAID_REQUIRE(is_new || entry->second == value,
                    "two different values are given for '{}', which has several names", name);
    }
  }

  /// A snapshot that does not tell merged weights apart has trained them as one, so each goes on
  /// from that one's value and moments.
  void follow_twins() {
    std::set<std::string> prefixes;
    for (const auto& [key, value] : snapshot_) prefixes.insert(key.substr(0, key.find('/') + 1));
    for (const auto& [name, origin] : origins_.constants) {
      if (origin.merged_into.empty() || is_given(name) || is_given(origin.transpose_of)) continue;
      for (const std::string& prefix : prefixes) {
        const auto twin = snapshot_.find(prefix + origin.merged_into);
        if (twin != snapshot_.end()) snapshot_[prefix + name] = twin->second;
      }
    }
  }

  void undo_transposes() {
    std::map<std::string, Array> matrices;  // Tensors of one name are tied by sharing elements.
    for (const Tensor& tensor : program_.tensors) {
      if (tensor.role == Role::Constant) matrices.emplace(tensor.name, tensor.value);
    }
    std::map<TensorId, std::pair<View, View>> moves;
    for (TensorId id = 0; id < program_.tensors.size(); ++id) {
      Tensor& tensor = program_.tensors[id];
      const auto found = origins_.constants.find(tensor.name);
      if (tensor.role != Role::Constant || found == origins_.constants.end() ||
          found->second.transpose_of.empty() || is_given(tensor.name)) {
        continue;
      }
      Origin origin = found->second;
      const std::string name = std::exchange(origin.transpose_of, {});
      const View stored = whole_view(id, tensor.type);
      if (!matrices.contains(name)) matrices[name] = transpose(tensor.value);
      BRAID_REQUIRE(matrices[name].type() == transposed(stored).type(),
                    "'{}' is recorded as the transpose of '{}', but has another size", tensor.name,
                    name);
      origin.merged_into.clear();
      origins_.constants.emplace(name, std::move(origin));
      tensor.name = name;
      tensor.value = matrices[name];
      tensor.type = tensor.value.type();
      moves[id] = {stored, transposed(whole_view(id, tensor.type))};
    }
    for (Instruction& instruction : program_.instructions) {
      for (View& input : instruction.inputs) {
        const auto move = moves.find(input.tensor);
        if (move == moves.end()) continue;
        const auto view = passes::carry_over(input, move->second.first, move->second.second);
        BRAID_REQUIRE(view, "'{}' was exported transposed, and is read in another way too",
                      program_.tensors[input.tensor].name);
        input = *view;
      }
    }
  }

  /// Braid saves no buffer that it was not given.
  void find_missing() {
    const auto is_expected = saved_by_ == SavedBy::Braid ? is_parameter : is_weight;
    for (const NamedConstant& constant : named_constants(program_)) {
      origins_.compiled_in.erase(constant.name);  // Training must be free to change it.
      if (!is_given(constant.name) && is_expected(program_, constant))
        missing_[constant.name] = program_.tensors[constant.tensors[0]].value.size();
    }
  }

  /// Whether the entry is to be kept.
  [[nodiscard]] bool check(const std::string& name, const Array& value) const {
    const auto constant = constants_.find(name);
    if (constant == constants_.end()) return check_surplus(name, value);
    const Tensor& tensor = program_.tensors[constant->second[0]];
    BRAID_REQUIRE(value.shape() == tensor.type.shape &&
                      is_floating(value.dtype()) == is_floating(tensor.type.dtype),
                  "the parameter '{}' is {}, not {}", name, to_string(tensor.type),
                  to_string(value.type()));
    const auto omission = origins_.omitted.find(name);
    const bool is_folded_too = saved_by_ == SavedBy::Module && omission != origins_.omitted.end() &&
                               !omission->second.cause.empty();
    if (!is_folded_too && !origins_.compiled_in.contains(name)) return true;
    BRAID_REQUIRE(value.converted(tensor.type.dtype) == tensor.value,
                  "'{}' cannot take another value, because {}", name,
                  is_folded_too ? omission->second.cause
                                : "it decides a shape, a branch or an operator's form");
    return true;
  }

  /// A tensor that the program lacks is passed over only where that cannot change the result.
  [[nodiscard]] bool check_surplus(const std::string& name, const Array& value) const {
    if (is_batch_count(name)) return false;
    const auto omission = origins_.omitted.find(name);
    const bool is_known = omission != origins_.omitted.end();
    BRAID_REQUIRE(!is_known || omission->second.cause.empty(), "'{}' cannot be given, because {}",
                  name, omission->second.cause);
    if (is_known && saved_by_ == SavedBy::Braid) return true;

    const auto is_twin = [&](const auto& constant) {
      const auto other = snapshot_.find(parameter_key(constant.first));
      return other != snapshot_.end() && other->second == value;
    };
    // A `state_dict` lists a tied matrix under each of its names.
    const bool is_spare =
        is_known || (value.shape().size() > 1 && std::ranges::any_of(constants_, is_twin));
    const auto is_alike = [&](const auto& weight) { return weight.second == value.size(); };
    const auto alike = std::ranges::find_if(missing_, is_alike);
    BRAID_REQUIRE(is_spare && alike == missing_.end(), "the model has no parameter named '{}'{}",
                  name, describe_missing(alike == missing_.end() ? missing_.begin() : alike));
    return is_known;
  }

  /// What a surplus tensor may have been meant for.
  [[nodiscard]] std::string describe_missing(Sizes::const_iterator weight) const {
    if (weight == missing_.end()) return {};
    const auto origin = origins_.constants.find(weight->first);
    if (origin != origins_.constants.end() && !origin->second.doubt.empty())
      return ", perhaps because " + origin->second.doubt;
    return fmt::format(", and its '{}' is not given", weight->first);
  }

  /// So that `follow_twins` never takes this snapshot, or one that goes on from it, for one in
  /// which they were merged.
  void keep_recovered() {
    for (const auto& [name, ids] : constants_) {
      const auto origin = origins_.constants.find(name);
      if (origin != origins_.constants.end() && origin->second.is_recovered)
        snapshot_.try_emplace(parameter_key(name), program_.tensors[ids[0]].value);
    }
  }

  Program program_;
  Origins origins_;
  SavedBy saved_by_;
  Snapshot snapshot_;
  Constants constants_;
  Sizes missing_;
};

}  // namespace

Fitted fit(Program program, const Snapshot& snapshot, SavedBy saved_by) {
  return Fitter(std::move(program), saved_by).run(snapshot);
}

Program with_values(Program program, const Snapshot& fitted) {
  for (const auto& [name, ids] : all_constants(program)) {
    const auto given = fitted.find(parameter_key(name));
    if (given == fitted.end()) continue;
    const Array copy = derive_converted(given->second, program.tensors[ids[0]].type.dtype);
    for (const TensorId id : ids) {
      if (program.tensors[id].type == copy.type()) program.tensors[id].value = copy;
    }
  }
  for (Tensor& tensor : program.tensors) {
    const auto saved = fitted.find(std::string(state_prefix) + tensor.name);
    if (tensor.role != Role::State || saved == fitted.end()) continue;
    BRAID_REQUIRE(saved->second.type() == tensor.type, "the state '{}' is {}, not {}", tensor.name,
                  to_string(tensor.type), to_string(saved->second.type()));
    tensor.value = saved->second;
  }
  return program;
}

Program with_parameters(Program forward, const Snapshot& snapshot) {
  validate(forward);
  Fitted fitted = fit(std::move(forward), snapshot, SavedBy::Braid);
  return with_values(std::move(fitted.program), fitted.snapshot);
}

}  // namespace braid::training
