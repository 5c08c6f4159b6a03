#pragma once

#include <braid/ir/onnx/call.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace braid::onnx_import {

/// A node whose lowering asks for a size that the run computes is lowered again in the next stage,
/// and is then told that size. This is what passes between the two.
class NodeProgress {
 public:
  /// Gives a tensor that an earlier stage has handed over, if there is one of that name.
  using Find = std::function<std::optional<Value>(const std::string& name)>;

  struct Named {
    std::string name;
    Value value;
  };

  /// `label` tells the node from all others.
  NodeProgress(std::string label, KnownValues& known, const Find& find)
      : label_(std::move(label)), known_(known), find_(find) {}

  /// As Call::known. Before it throws DependsOnDataError, it notes what was `wanted`.
  [[nodiscard]] Array known(const Value& value);

  /// As `computed_once`.
  [[nodiscard]] std::vector<Value> once(const std::function<std::vector<Value>()>& compute);

  [[nodiscard]] const std::optional<Named>& wanted() const { return wanted_; }
  [[nodiscard]] const std::vector<Named>& computed() const { return computed_; }

 private:
  std::string label_;
  KnownValues& known_;
  const Find& find_;
  std::size_t questions_ = 0;
  std::optional<Named> wanted_;
  std::vector<Named> computed_;
};

/// What `compute` gives, which must be at least one value. If the node goes on to end a stage, the
/// next stage is handed these values, and does not repeat the work.
[[nodiscard]] std::vector<Value> computed_once(const Call& call,
                                               const std::function<std::vector<Value>()>& compute);

}  // namespace braid::onnx_import
