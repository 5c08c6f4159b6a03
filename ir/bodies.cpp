// The part of Builder that writes branches and loops. A body is written in line, like any other
// work, and then moved out into a program of its own.

#include <braid/ir/builder.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace braid {
namespace {

/// Takes back what a body has written, if the body or its instruction turns out to be wrong.
template <class Write>
std::vector<Value> all_or_nothing(Builder& builder, const Write& write) {
  const Builder::Mark start = builder.mark();
  try {
    return write();
  } catch (...) {
    builder.rewind(start);
    throw;
  }
}

/// Its id stays taken, so that a value which still names it is found out.
void retire(Tensor& tensor) { tensor = {.type = std::move(tensor.type)}; }

/// The instructions of one body, which still name the tensors of the program around it.
struct Written {
  std::vector<Instruction> instructions;
  std::vector<TensorId> results;
};

Written cut_from(Program& program, InstructionId first, const std::vector<Value>& results) {
  const auto start = program.instructions.begin() + static_cast<std::ptrdiff_t>(first);
  Written body{{std::move_iterator(start), std::move_iterator(program.instructions.end())}, {}};
  program.instructions.resize(first);
  for (Instruction& instruction : body.instructions) {
    for (InstructionId& earlier : instruction.after) {
      BRAID_REQUIRE(earlier >= first,
                    "an edge cannot lead into a body; let it end at the body's "
                    "branch or loop");
      earlier -= first;
    }
  }
  for (const Value& result : results) body.results.push_back(result.view().tensor);
  return body;
}

/// Makes the instruction that owns some bodies, whose own tensors are those from `first_own` on.
class Outliner {
 public:
  Outliner(Program& outer, TensorId first_own, TensorId condition)
      : outer_(outer), first_own_(first_own), taken_{condition}, position_{{condition, 0}} {}

  /// Gives it its bodies, its inputs, and the outputs that are inputs too.
  void complete(Instruction& instruction, std::vector<Written> bodies) {
    if (instruction.opcode == op::loop) updated_.insert(taken_[0]);
    for (const Written& body : bodies) {
      for (const Instruction& inner : body.instructions) note_operands(inner);
    }
    for (const TensorId id : taken_) {
      instruction.inputs.push_back(whole_view(id, outer_.tensors[id].type));
      if (updated_.contains(id)) instruction.outputs.push_back(instruction.inputs.back());
    }
    for (Written& body : bodies) instruction.bodies.push_back(outline(std::move(body)));
    for (TensorId id = first_own_; id < outer_.tensors.size(); ++id) {
      if (is_own(id)) retire(outer_.tensors[id]);
    }
  }

 private:
  [[nodiscard]] bool is_own(TensorId id) const {
    const Role role = outer_.tensors[id].role;
    return id >= first_own_ && (role == Role::Temporary || role == Role::Constant);
  }

  /// A body has its own copy of each constant, so that the passes can work on that.
  [[nodiscard]] bool is_operand(TensorId id) const {
    return !is_own(id) && outer_.tensors[id].role != Role::Constant;
  }

  void note_operands(const Instruction& inner) {
    for_each_operand(inner, [&](const View& view) {
      if (is_operand(view.tensor) && position_.emplace(view.tensor, taken_.size()).second)
        taken_.push_back(view.tensor);
    });
    for (const View& output : inner.outputs) {
      if (is_own(output.tensor)) continue;
      BRAID_REQUIRE(outer_.tensors[output.tensor].is_mutable,
                    "a body writes {}, which is neither mutable nor its own",
                    describe_tensor(outer_, output.tensor));
      updated_.insert(output.tensor);
    }
  }

  [[nodiscard]] std::shared_ptr<const Program> outline(Written written) const {
    auto body = std::make_shared<Program>();
    std::map<TensorId, TensorId> ids = position_;
    for (const TensorId id : taken_) {
      body->inputs.push_back(body->tensors.size());
      body->tensors.push_back({fmt::format("x{}", body->tensors.size()), outer_.tensors[id].type,
                               Role::Input, updated_.contains(id)});
    }
    const auto id_of = [&](TensorId id) {
      const auto [entry, is_new] = ids.emplace(id, body->tensors.size());
      if (is_new) body->tensors.push_back(outer_.tensors[id]);
      return entry->second;
    };
    body->instructions = std::move(written.instructions);
    for (Instruction& instruction : body->instructions) {
      for (View& view : instruction.inputs) view.tensor = id_of(view.tensor);
      for (View& view : instruction.outputs) view.tensor = id_of(view.tensor);
    }
    for (const TensorId result : written.results) {
      body->outputs.push_back(id_of(result));
      Tensor& tensor = body->tensors[body->outputs.back()];
      tensor.name = fmt::format("y{}", body->outputs.size() - 1);
      tensor.role = Role::Output;
    }
    return body;
  }

  Program& outer_;
  TensorId first_own_;
  std::vector<TensorId> taken_;
  std::map<TensorId, TensorId> position_;
  std::set<TensorId> updated_;
};

Value copy_to(const Value& buffer, const Value& value) {
  buffer.builder().assign(buffer, value);
  return buffer;
}

void require_types(const std::vector<Value>& given, const std::vector<Value>& wanted,
                   const char* giver, const char* other) {
  BRAID_REQUIRE(given.size() == wanted.size(), "{} gives {} values, but {} {}", giver, given.size(),
                other, wanted.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    BRAID_REQUIRE(given[i].view().type() == wanted[i].view().type(),
                  "{} gives {} as value {}, but {} {}", giver, to_string(given[i].view().type()), i,
                  other, to_string(wanted[i].view().type()));
  }
}

}  // namespace

std::vector<Value> Builder::branch(const Value& condition, const BranchBody& if_true,
                                   const BranchBody& if_false) {
  return all_or_nothing(*this, [&] {
    const Value flag = copy_to(buffer(condition.view().type()), condition);
    const Mark first = mark();
    std::vector<Written> bodies;
    const auto write = [&](const BranchBody& body) {
      std::vector<Value> results = body();
      for (Value& result : results) result = copy_to(buffer(result.view().type()), result);
      bodies.push_back(cut_from(program_, first.instructions, results));
      return results;
    };
    std::vector<Value> results = write(if_true);
    require_types(write(if_false), results, "a branch's second body", "its first gives");

    Instruction instruction = start(op::branch, {});
    Outliner(program_, first.tensors, flag.view().tensor).complete(instruction, std::move(bodies));
    for (Value& result : results) result = buffer(result.view().type());
    const std::vector<View> outputs = views_of(results);
    instruction.outputs.insert(instruction.outputs.begin(), outputs.begin(), outputs.end());
    check_operands(instruction);
    append(std::move(instruction));
    return results;
  });
}

std::vector<Value> Builder::loop(const std::vector<Value>& initial, const LoopBody& body) {
  BRAID_REQUIRE(!initial.empty(), "a loop's first value is its condition, but it has none");
  return all_or_nothing(*this, [&] {
    std::vector<Value> carried;
    carried.reserve(initial.size());
    for (const Value& value : initial)
      carried.push_back(copy_to(mutable_buffer(value.view().type()), value));
    const Mark first = mark();
    std::vector<Value> next = body(carried);
    require_types(next, carried, "a loop's body", "it was given");

    // All change at once, so a value that is itself carried must be set aside first.
    const auto is_kept = [&](std::size_t i) { return next[i].view() == carried[i].view(); };
    for (std::size_t i = 0; i < next.size(); ++i) {
      if (!is_kept(i) && program_.tensors.at(next[i].view().tensor).is_mutable)
        next[i] = call(op::copy, {next[i]})[0];
    }
    for (std::size_t i = 0; i < next.size(); ++i) {
      if (!is_kept(i)) assign(carried[i], next[i]);
    }

    Instruction instruction = start(op::loop, {});
    Outliner(program_, first.tensors, carried[0].view().tensor)
        .complete(instruction, {cut_from(program_, first.instructions, {})});
    check_operands(instruction);
    append(std::move(instruction));
    return carried;
  });
}

void Builder::rewind(Mark mark) {
  BRAID_REQUIRE(mark.instructions <= program_.instructions.size(),
                "the program has been taken back past that mark already");
  program_.instructions.resize(mark.instructions);
  for (TensorId id = mark.tensors; id < program_.tensors.size(); ++id) {
    if (program_.tensors[id].role != Role::Input) retire(program_.tensors[id]);
  }
  std::erase_if(program_.outputs, [&](TensorId id) { return id >= mark.tensors; });
}

}  // namespace braid
