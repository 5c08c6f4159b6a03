#pragma once

#include <braid/engine/plan.h>

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace braid::apps {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite become null.
[[nodiscard]] std::string to_text(const Json& object);
void print_json(const Json& object);
void print_json_error(std::string_view message);

/// The settings and counts that every report on a plan starts with.
[[nodiscard]] Json describe_plan(const Plan& plan);

[[nodiscard]] Json describe_stages(const std::vector<Plan>& plans);

}  // namespace braid::apps
