#include <braid/engine/generator.h>
#include <braid/engine/tensor_file.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <string_view>
#include <utility>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"

namespace braid::apps {
namespace {

using Clock = std::chrono::steady_clock;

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

NamedArrays read_inputs(Config& config, const Request& request) {
  for (const std::string& flag : request.inputs) {
    const std::size_t equals = flag.find('=');
    if (equals == std::string::npos) refuse("--input takes NAME=FILE, not '{}'", flag);
    config.inputs[flag.substr(0, equals)] = flag.substr(equals + 1);
  }
  NamedArrays inputs;
  for (const auto& [name, file] : config.inputs) inputs[name] = read_tensor(file, name).value;
  return inputs;
}

GenerationSettings settings_of(const Request::Generating& asked) {
  GenerationSettings settings{asked.max_new_tokens, asked.temperature, asked.top_k, asked.top_p,
                              asked.seed};
  if (asked.stop_tokens == "none") {
    settings.stop_tokens.emplace();
  } else if (asked.stop_tokens) {
    settings.stop_tokens = parse_tokens("--stop-tokens", *asked.stop_tokens);
  }
  return settings;
}

}  // namespace

Exit generate_command(const Request& request) {
  const Tokens prompt = parse_tokens("--tokens", request.generating.tokens);
  const GenerationSettings settings = settings_of(request.generating);
  Config config = configure(request.sources.front(), request);
  const auto* path = std::get_if<std::filesystem::path>(&config.model);
  if (path == nullptr) refuse("a model of layers is not an exported decoder");
  if (!config.dims.empty() || !config.ranges.empty() || !config.weights.empty())
    refuse("`generate` takes neither --dim nor --weights");
  const NamedArrays inputs = read_inputs(config, request);

  Clock::time_point last = Clock::now();
  const Generator generator(*path, config.options);
  announce_device(config.options);
  Generation generation = generator.generate(prompt, settings, inputs);
  Tokens tokens;
  std::vector<double> waits_us;
  try {
    while (const std::optional<std::int64_t> token = generation.next()) {
      const Clock::time_point earlier = std::exchange(last, Clock::now());
      waits_us.push_back(std::chrono::duration<double, std::micro>(last - earlier).count());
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
