#include <braid/engine/generator.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <string_view>
#include <utility>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

/// Numbers with commas or blanks between them, perhaps in brackets, as Python prints a list.
Tokens parse_tokens(std::string_view flag, std::string_view given) {
  constexpr std::string_view separators = ", \t\r\n[]";
  Tokens tokens;
  for (std::size_t at = 0; (at = given.find_first_not_of(separators, at)) != given.npos;) {
    const std::string_view word = given.substr(at, given.find_first_of(separators, at) - at);
    const auto [end, error] = std::from_chars(word.begin(), word.end(), tokens.emplace_back());
    if (error != std::errc{} || end != word.end())
      refuse("{} takes whole numbers, as in 1,2,3, not '{}'", flag, word);
    at += word.size();
  }
  return tokens;
}

}  // namespace

Exit generate_command(const Request& request) {
  const Tokens prompt = parse_tokens("--tokens", request.tokens);
  GenerationSettings settings = request.generation;
  if (const std::optional<std::string>& stop = request.stop_tokens)
    settings.stop_tokens = stop == "none" ? Tokens() : parse_tokens("--stop-tokens", *stop);
  const Config config = configure(request.sources.front(), request);
  const auto* path = std::get_if<std::filesystem::path>(&config.model);
  if (path == nullptr) refuse("a model of layers is not an exported decoder");
  if (!config.dims.empty() || !config.ranges.empty() || !config.weights.empty())
    refuse("`generate` takes neither --dim nor --weights");
  const NamedArrays inputs = read_inputs(config, request, {});

  Stopwatch since_token;
  const Generator generator(*path, config.options);
  announce_device(config.options);
  Generation generation = generator.generate(prompt, settings, inputs);
  Tokens tokens;
  std::vector<double> waits_us;
  try {
    while (const std::optional<std::int64_t> token = generation.next()) {
      waits_us.push_back(std::exchange(since_token, {}).microseconds());
      if (!request.json) {
        fmt::print("{}{}", tokens.empty() ? "" : ",", *token);
        static_cast<void>(std::fflush(stdout));
      }
      tokens.push_back(*token);
    }
  } catch (...) {
    if (!request.json && !tokens.empty()) fmt::print("\n");
    throw;
  }
  if (!request.json) {
    fmt::print("\n");
    return Exit::Done;
  }
  Json report = tokens.empty() ? Json::object() : describe_plan(generator.latest_plan());
  report["tokens"] = tokens;
  if (!tokens.empty()) report["first_token_us"] = waits_us[0];
  if (tokens.size() > 1) {
    std::sort(waits_us.begin() + 1, waits_us.end());
    report["median_token_us"] = waits_us[1 + (waits_us.size() - 1) / 2];
  }
  print_json(report);
  return Exit::Done;
}

}  // namespace braid::apps
