#include <braid/engine/formats/costs_fields.h>
#include <braid/engine/options.h>
#include <braid/ir/require.h>

#include <array>
#include <utility>

namespace braid::files {
namespace {

using scheduler::Overheads;

constexpr std::array<std::pair<const char*, double Overheads::*>, 5> overhead_fields = {{
    {"wait_us", &Overheads::wait_us},
    {"run_us", &Overheads::run_us},
    {"launch_us", &Overheads::launch_us},
    {"event_us", &Overheads::event_us},
    {"node_us", &Overheads::node_us},
}};

constexpr double most_us = 1e12;

double number_from(const Attributes& fields, std::string_view name, double highest) {
  const auto number = attribute<double>(fields, name);
  BRAID_REQUIRE(number >= 0 && number <= highest, "{} must be from 0 to {}, not {}", name, highest,
                number);
  return number;
}

}  // namespace

Attributes fields_of(const scheduler::DeviceInfo& device) {
  Attributes fields = {{"description", device.description},
                       {"kind", device.is_host ? "cpu" : "gpu"},
                       {"streams", device.default_streams},
                       {"threads", device.default_threads}};
  for (const auto& [name, member] : overhead_fields) fields[name] = device.overheads.*member;
  return fields;
}

scheduler::DeviceInfo device_from(const Attributes& fields) {
  const auto kind = attribute<std::string>(fields, "kind");
  BRAID_REQUIRE(kind == "cpu" || kind == "gpu", "the device's kind must be cpu or gpu");
  scheduler::DeviceInfo device{
      .description = attribute<std::string>(fields, "description"),
      .is_host = kind == "cpu",
      .default_streams = static_cast<int>(count_from(fields, "streams", 1, Options::most_streams)),
      .default_threads = static_cast<int>(count_from(fields, "threads", 1, Options::most_threads))};
  for (const auto& [name, member] : overhead_fields) {
    device.overheads.*member = number_from(fields, name, most_us);
  }
  return device;
}

Attributes fields_of(const scheduler::Cost& cost, const std::string& choice) {
  Attributes fields = {{"us", cost.us}, {"share", cost.share}};
  if (!choice.empty()) fields["choice"] = choice;
  return fields;
}

scheduler::Cost cost_from(const Attributes& fields) {
  return {number_from(fields, "us", most_us), number_from(fields, "share", 1)};
}

std::string choice_from(const Attributes& fields) {
  return attribute<std::string>(fields, "choice", "");
}

std::int64_t count_from(const Attributes& fields, std::string_view name, std::int64_t lowest,
                        std::int64_t highest) {
  const auto count = attribute<std::int64_t>(fields, name);
  BRAID_REQUIRE(count >= lowest && count <= highest, "{} must be from {} to {}, not {}", name,
                lowest, highest, count);
  return count;
}

}  // namespace braid::files
