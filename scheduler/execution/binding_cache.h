#pragma once

#include <braid/scheduler/execution/submitter.h>

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

namespace braid::scheduler {

/// The caller's memory for an input or output, for one run.
struct Loan {
  std::byte* memory = nullptr;
  std::size_t bytes = 0;
  bool is_steady = false;  ///< The address seldom changes, so never copy it if it is aligned.
};

/// A way to run on loans: some are used where they lie, and the rest through copies.
struct Route {
  std::vector<std::byte*> key;
  std::size_t sightings = 0;
  std::vector<std::size_t> copied;  ///< Indices of loans.
  Binding binding;
};

/// A graph freezes addresses, and capturing one costs as much as many runs. So loans are copied at
/// first, and those whose addresses keep coming back, as a caching allocator's do, get a route of
/// their own. There is a loan for each input and then each output, in the program's order.
class Routes {
 public:
  using FrameMaker = std::function<std::unique_ptr<Frame>(const std::vector<Buffer>&)>;

  /// `own` has the instance's buffer for each tensor, and all runs pass through `origin`.
  Routes(const VerifiedPlan& plan, std::vector<Buffer> own, Stream& origin, FrameMaker make_frame);

  /// Throws InputError if a loan is too small, out of the device's reach, or overlaps one that the
  /// program writes.
  Route& choose(std::span<const Loan> loans);

  void copy_in(const Route& route, std::span<const Loan> loans, Stream& stream) const;
  void copy_out(const Route& route, std::span<const Loan> loans, Stream& stream) const;

  void outdate_graphs();

 private:
  struct Port {
    TensorId id;
    std::size_t bytes;
    bool is_read;
    bool is_written;
  };

  Route& steady_route(std::span<const Loan> loans);
  void require_reach(std::size_t port, const std::byte* memory) const;
  void prepare(Route& route) const;

  /// Returns whether the route that had to go had been prepared.
  bool make_room(std::list<Route>& routes, std::size_t most) const;

  const VerifiedPlan& plan_;
  std::vector<Buffer> own_;
  Stream& origin_;
  FrameMaker make_frame_;
  std::vector<Port> ports_;
  std::vector<std::byte*> key_;
  std::list<Route> exact_;    ///< By all addresses. The most recently used first.
  std::list<Route> steady_;   ///< By the steady addresses alone.
  std::size_t patience_ = 4;  ///< The sightings that earn an exact route.
};

}  // namespace braid::scheduler
