#pragma once

#include <braid/ir/onnx/graph.h>

#include <cstddef>
#include <map>
#include <string>

namespace braid::onnx_import {

/// Gathers all that a model needs and Braid lacks, so that its user hears of everything at once.
class Refusals {
 public:
  /// `what` is like "operator Det", and `where` like "node 'det_1'".
  void add(const std::string& what, const std::string& where);

  /// Adds the element type if Braid lacks it, and returns whether Braid has it.
  bool check_type(std::int64_t element_type, const std::string& where);

  /// Adds whatever the table of operators does not allow.
  void check_node(const Node& node);

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  /// Throws UnsupportedError with the whole list, unless it is empty.
  void throw_if_any() const;

 private:
  struct Entry {
    std::size_t count = 0;
    std::string first_place;
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace braid::onnx_import
