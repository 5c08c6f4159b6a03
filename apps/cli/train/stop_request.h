#pragma once

namespace braid::apps {

/// While it lives, SIGINT and SIGTERM are noted instead of ending the process. A further one, after
/// a second or more, does end it. One may live at a time.
class StopRequest {
 public:
  StopRequest();
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest();

  /// The signal that came, or 0.
  [[nodiscard]] int signal() const;
};

}  // namespace braid::apps
