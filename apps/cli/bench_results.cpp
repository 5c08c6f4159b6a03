#include "cli/bench_results.h"

#include <braid/engine/report.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <span>

#include "cli/named_files.h"

namespace braid::apps {
namespace {

struct Column {
  const char* heading;
  const char* key;
  const char* format;  ///< Null for text.
};

constexpr std::array<Column, 15> columns = {{
    {"source", "source", nullptr},
    {"precision", "precision", nullptr},
    {"mode", "mode", nullptr},
    {"policy", "policy", nullptr},
    {"plans", "plans", "{:.0f}"},
    {"streams", "physical_streams", "{:.0f}"},
    {"threads", "units", "{:.0f}"},
    {"waits", "waits", "{:.0f}"},
    {"predicted us", "predicted_us", "{:.1f}"},
    {"median us", "median_us", "{:.1f}"},
    {"noise us", "noise_us", "{:.1f}"},
    {"p99 us", "p99_us", "{:.1f}"},
    {"plain us", "plain_median_us", "{:.1f}"},
    {"first ms", "first_compile_ms", "{:.0f}"},
    {"error", "relative_error", "{:.1e}"},
}};

std::string cell(const Json& result, const Column& column) {
  if (!result.contains(column.key)) return "-";
  if (column.format == nullptr) return result[column.key];
  return fmt::format(fmt::runtime(column.format), result[column.key].get<double>());
}

constexpr int width = 900;
constexpr int bars_start = 330;
constexpr int bars_width = 480;
constexpr int row_height = 20;

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&';
    safe += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

struct Bar {
  std::string source;
  std::string label;
  double predicted_us;  ///< 0 for a call in stages, which has no prediction.
  double us;
};

Bar bar_of(const Json& result) {
  std::string label = fmt::format("{}, {}, streams ≤ {}", result.value("policy", ""),
                                  result.value("mode", ""), result.value("streams", 0));
  if (result.value("mode", "") == "threads")
    label += fmt::format(", threads {}", result.value("threads", 0));
  const double predicted_us = result.value("predicted_us", 0.0);
  return {result["source"], label, predicted_us, result.value("median_us", predicted_us)};
}

std::string draw_panel(std::span<const Bar> bars, int& y) {
  double longest_us = 1e-9;
  double shortest_us = INFINITY;
  for (const Bar& bar : bars) {
    longest_us = std::max({longest_us, bar.us, bar.predicted_us});
    shortest_us = std::min(shortest_us, bar.us);
  }
  const auto length = [&](double us) { return bars_width * us / longest_us; };
  std::string svg = fmt::format(R"(<text x="12" y="{}" font-weight="bold">{}</text>)",
                                y += 2 * row_height, escaped(bars.front().source));
  for (const Bar& bar : bars) {
    y += row_height;
    svg += fmt::format(R"(
<text x="{0}" y="{1}" dx="-8" text-anchor="end">{2}</text>
<rect x="{0}" y="{3}" width="{4:.1f}" height="14" fill="{5}"/>
<rect x="{6:.1f}" y="{3}" width="{9}" height="14"/>
<text x="{7:.1f}" y="{1}" dx="8">{8:.1f}</text>)",
                       bars_start, y, escaped(bar.label), y - 11, length(bar.us),
                       bar.us == shortest_us ? "#e08a1e" : "#8fb2d9",
                       bars_start + length(bar.predicted_us) - 1,
                       bars_start + length(std::max(bar.us, bar.predicted_us)), bar.us,
                       bar.predicted_us > 0 ? 2 : 0);
  }
  return svg + '\n';
}

/// `results` must be UTF-8.
std::string draw_chart(const Json& results) {
  std::vector<Bar> bars;
  bool is_measured = false;
  for (const Json& result : results) {
    if (result["passed"] == false) continue;
    bars.push_back(bar_of(result));
    is_measured = is_measured || result.contains("median_us");
  }
  std::string panels;
  int y = row_height;
  for (auto first = bars.begin(); first != bars.end();) {
    const auto end = std::find_if(first, bars.end(),
                                  [&](const Bar& bar) { return bar.source != first->source; });
    panels += draw_panel({first, end}, y);
    first = end;
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22">{} Each model has its own scale.</text>
{}</svg>
)",
      width, y + row_height,
      is_measured ? "Measured microseconds, with the simulator's prediction as a tick."
                  : "Microseconds, as the simulator predicts them.",
      panels);
}

}  // namespace

void print_results(const Json& results) {
  std::string heading;
  for (const Json& result : results) {
    if (!result.contains("device")) continue;
    const std::string own =
        result["runs"] == 0
            ? fmt::format("Predicted for {}, and not run", result.value("costs_description", ""))
            : fmt::format("{} ({}), {} runs", result.value("device", ""),
                          result.value("device_description", ""), result.value("runs", 0));
    if (std::exchange(heading, own) != own) fmt::print("{}\n", printable(own));
  }
  Table table(1 + results.size());
  for (const Column& column : columns) {
    const auto fills = [&](const Json& result) { return result.contains(column.key); };
    if (std::none_of(results.begin(), results.end(), fills)) continue;
    table[0].emplace_back(column.heading);
    for (std::size_t row = 0; row < results.size(); ++row)
      table[1 + row].push_back(cell(results[row], column));
  }
  table[0].emplace_back("result");
  for (std::size_t row = 0; row < results.size(); ++row)
    table[1 + row].emplace_back(results[row]["passed"] == true ? "ok" : "FAIL");
  print_table(table);
}

void write_results(const std::filesystem::path& folder, const Json& results) {
  for (const char* name : result_names) prepare_to_write(folder / name);
  const std::string text = to_text({{"results", results}});
  write_report(folder / "bench.json", text + '\n');
  write_report(folder / "bench.svg", draw_chart(Json::parse(text)["results"]));
  note(fmt::format("wrote bench.json and bench.svg in {}", folder.string()));
}

}  // namespace braid::apps
