#include <braid/engine/formats/costs_fields.h>
#include <braid/engine/formats/file.h>
#include <braid/engine/formats/plan_file/format.h>
#include <braid/engine/formats/plan_file/templates.h>
#include <braid/engine/formats/plan_file/weights.h>
#include <braid/engine/runtime/signature.h>
#include <braid/engine/settings/saved.h>
#include <braid/ir/text/embedding.h>
#include <braid/ir/text/literals.h>

#include <fmt/format.h>

#include <algorithm>

namespace braid::plan_file {
namespace {

using scheduler::Command;
using text::Scanner;

constexpr std::int64_t most_bytes = std::int64_t{1} << 56;

/// Gives the weights' digest.
std::string read_first_lines(Scanner& scanner, std::size_t& line) {
  scanner.find_statement();
  line = scanner.line();
  BRAID_REQUIRE(scanner.accept_word("braid") && scanner.accept_word("plan"),
                "it is not a plan, which starts with 'braid plan 1'; `braid compile` writes one");
  if (const std::int64_t version = text::read_integer(scanner);
      version < 1 || version > format_version) {
    fail<UnsupportedError>(
        "this is version {} of the plan file, and this Braid reads up to version {}", version,
        format_version);
  }
  scanner.end_statement();
  scanner.find_statement();
  line = scanner.line();
  if (!scanner.accept_word("weights")) return {};
  std::string digest(scanner.word("a digest"));
  BRAID_REQUIRE(
      digest.size() == 16 && digest.find_first_not_of("0123456789abcdef") == std::string::npos,
      "a digest is 16 hexadecimal digits");
  scanner.end_statement();
  return digest;
}

SizeNames read_size_names(Scanner& scanner, std::size_t& line) {
  SizeNames names;
  while (scanner.find_statement() && scanner.accept_word("size")) {
    line = scanner.line();
    std::string& name = names[scanner.string()];
    scanner.expect('=');
    name = scanner.string();
    scanner.end_statement();
  }
  return names;
}

/// Reads the sections of one plan.
class PlanReader {
 public:
  PlanReader(Scanner& scanner, std::size_t& line, const TensorArchive& weights, std::size_t length)
      : scanner_(scanner),
        line_(line),
        weights_(weights),
        most_events_(std::min<std::size_t>(length, 1 << 24)) {}

  /// Its ports are empty unless it lists them.
  Heading read_heading() {
    expect_section("plan");
    target_ = files::device_from(read_named_fields("device"));
    options_ = read_settings();
    each_statement([&] { read_heading_line(); });
    return heading_;
  }

  /// Throws VerificationError too.
  SavedPlan read() && {
    read_heading();
    expect_section("program");
    names_ = text::parse_embedded(scanner_, line_, [&](const std::string& key) {
      BRAID_REQUIRE(weights_.tensors.contains(key), "the weights have no {}", text::quote(key));
      return weights_.tensors.at(key);
    });
    check_ports(heading_.inputs, names_.program.inputs);
    check_ports(heading_.outputs, names_.program.outputs);
    const std::size_t count = names_.program.instructions.size();
    costs_.resize(count);
    scratch_bytes_.resize(count);
    provenance_.choices.resize(count);

    expect_section("kernels");
    each_statement([&] { read_kernel(); });
    expect_section("schedule");
    each_statement([&] { read_command(); });
    if (accept_section("memory")) {
      memory_.tensors.resize(names_.program.tensors.size());
      memory_.scratch.resize(count);
      each_statement([&] { read_place(); });
    }
    return {prove(), options_, target_, provenance_, heading_.specialisation, costs_};
  }

 private:
  /// Places the memory too, if the file does not.
  scheduler::VerifiedSchedule prove() {
    scheduler::VerifiedSchedule verified(std::move(names_.program), std::move(schedule_));
    if (memory_.tensors.empty())
      memory_ = plan_memory(verified.program(), scratch_bytes_, verified.schedule());
    try {
      verified.add_memory(std::move(scratch_bytes_), std::move(memory_));
    } catch (const VerificationError& error) {
      fail<VerificationError>("{}; without its [memory] section, the plan gets new places",
                              error.what());
    }
    return verified;
  }

  bool next_statement() {
    const bool found = scanner_.find_statement();
    line_ = scanner_.line();
    return found;
  }

  bool accept_section(std::string_view name) {
    next_statement();
    Scanner ahead = scanner_;
    if (!ahead.accept('[') || !ahead.accept_word(name) || !ahead.accept(']')) return false;
    scanner_ = ahead;
    scanner_.end_statement();
    return true;
  }

  void expect_section(std::string_view name) {
    if (!accept_section(name)) scanner_.unexpected(fmt::format("[{}]", name));
  }

  void expect_word(std::string_view word) {
    if (!scanner_.accept_word(word)) scanner_.unexpected(fmt::format("'{}'", word));
  }

  void each_statement(const std::function<void()>& read_one) {
    while (next_statement() && scanner_.peek() != '[') {
      read_one();
      scanner_.end_statement();
    }
  }

  std::size_t read_below(std::size_t end, std::string_view what) {
    const std::int64_t number = text::read_integer(scanner_);
    BRAID_REQUIRE(number >= 0 && std::cmp_less(number, end), "{} must be from 0 to {}, not {}",
                  what, end - 1, number);
    return number;
  }

  Attributes read_fields() {
    Attributes fields;
    scanner_.expect('(');
    scanner_.items_until(')', [&] {
      const std::string_view name = scanner_.word("a name");
      scanner_.expect('=');
      BRAID_REQUIRE(fields.emplace(name, text::read_attribute(scanner_)).second,
                    "{} is given twice", name);
    });
    return fields;
  }

  Attributes read_named_fields(std::string_view name) {
    next_statement();
    expect_word(name);
    Attributes fields = read_fields();
    scanner_.end_statement();
    return fields;
  }

  InstructionId read_label() {
    scanner_.expect('@');
    const std::string_view label = scanner_.word("a label");
    BRAID_REQUIRE(names_.labels.contains(label), "no instruction has the label @{}", label);
    return names_.labels[label];
  }

  Options read_settings() {
    Attributes fields = read_named_fields("settings");
    provenance_.costs_measured = files::count_from(fields, "measured", 0, 1) == 1;
    fields.erase("measured");
    return settings::options_from(fields);
  }

  void read_heading_line() {
    if (scanner_.accept_word("input")) return heading_.inputs.push_back(read_port());
    if (scanner_.accept_word("output")) return heading_.outputs.push_back(read_port());
    if (scanner_.accept_word("dim")) {
      const std::string name = scanner_.string();
      scanner_.expect('=');
      heading_.specialisation.dims[name] = text::read_integer(scanner_);
      return;
    }
    if (!scanner_.accept_word("pinned")) scanner_.unexpected("'dim' or 'pinned'");
    const SizedPort port = read_port();
    scanner_.expect('=');
    heading_.specialisation.pinned[port.name] = text::read_array(scanner_, port.type);
  }

  SizedPort read_port() {
    std::string name = scanner_.string();
    scanner_.expect(':');
    return {std::move(name), text::read_type(scanner_)};
  }

  void check_ports(const std::vector<SizedPort>& listed, const std::vector<TensorId>& ids) const {
    BRAID_REQUIRE(!lists_ports() || declared(listed) == declared(ports_of(names_.program, ids)),
                  "the program does not have the inputs and outputs that its [plan] lists");
  }

  [[nodiscard]] bool lists_ports() const {
    return !heading_.inputs.empty() || !heading_.outputs.empty();
  }

  void read_kernel() {
    const InstructionId id = read_label();
    const Attributes fields = read_fields();
    costs_[id] = files::cost_from(fields);
    provenance_.choices[id] = files::choice_from(fields);
    if (fields.contains("scratch"))
      scratch_bytes_[id] = files::count_from(fields, "scratch", 0, most_bytes);
  }

  void read_command() {
    expect_word("stream");
    const std::size_t stream = read_below(Options::most_streams, "a stream");
    schedule_.streams = std::max(schedule_.streams, stream + 1);
    scanner_.expect(':');
    if (scanner_.accept_word("launch")) {
      schedule_.commands.push_back({Command::Kind::Launch, stream, read_label()});
      return;
    }
    const bool records = scanner_.accept_word("record");
    if (!records && !scanner_.accept_word("wait")) scanner_.unexpected("launch, record or wait");
    const std::size_t event = read_below(most_events_, "an event");
    schedule_.events = std::max(schedule_.events, event + 1);
    schedule_.commands.push_back(
        {records ? Command::Kind::Record : Command::Kind::Wait, stream, event});
  }

  void read_place() {
    if (scanner_.accept_word("arena")) {
      memory_.arena_bytes = read_below(most_bytes, "the arena's size");
      return;
    }
    const bool is_scratch = scanner_.accept_word("scratch");
    if (!is_scratch && !scanner_.accept_word("tensor"))
      scanner_.unexpected("arena, tensor or scratch");
    auto& offset = is_scratch ? memory_.scratch[read_label()] : memory_.tensors[read_temporary()];
    expect_word("at");
    offset = read_below(most_bytes, "an offset");
  }

  TensorId read_temporary() {
    const text::Handle handle = scanner_.handle();
    const auto found = names_.tensors.find(handle);
    const auto is_in_arena = [](const Tensor& tensor) {
      return tensor.role == Role::Temporary && !tensor.on_host;
    };
    BRAID_REQUIRE(
        found != names_.tensors.end() && is_in_arena(names_.program.tensors[found->second]),
        "the program has no temporary {} on the device", to_string(handle));
    return found->second;
  }

  Scanner& scanner_;
  std::size_t& line_;
  const TensorArchive& weights_;
  std::size_t most_events_;  ///< Each number up to the highest costs memory.
  text::Embedded names_;
  Provenance provenance_;
  scheduler::DeviceInfo target_;
  Options options_;
  Heading heading_;
  std::vector<scheduler::Cost> costs_;
  std::vector<std::size_t> scratch_bytes_;
  scheduler::Schedule schedule_;
  scheduler::MemoryPlan memory_;
};

/// What the plans of a template are loaded from.
struct File {
  std::string name;
  std::string text;
  TensorArchive weights;
};

SavedPlan read_plan(const File& file, std::size_t number, Scanner& scanner, std::size_t& line,
                    std::size_t length) {
  try {
    return PlanReader(scanner, line, file.weights, length).read();
  } catch (const VerificationError& error) {
    fail<VerificationError>("{}, plan {}: {}", file.name, number, error.what());
  }
}

StoredPlan stored(SavedPlan saved) {
  auto plan = std::make_shared<const SavedPlan>(std::move(saved));
  return {heading_of(plan->program(), plan->specialisation), [plan] { return plan; }};
}

/// As text::reading, for a part of the file that has `lines_before` it.
template <class Read>
auto reading_part(const File& file, std::string_view part, std::size_t lines_before, Read&& read) {
  return text::reading(part, file.name, [&](Scanner& scanner, std::size_t& line) {
    try {
      return read(scanner, line);
    } catch (...) {
      line += lines_before;
      throw;
    }
  });
}

/// One plan of a template.
struct Row {
  static constexpr std::size_t most_text = std::size_t{1} << 28;

  std::shared_ptr<const File> file;
  std::size_t number;
  std::string_view pattern;
  std::size_t lines_before_pattern;
  std::size_t line;
  std::vector<std::string_view> values;

  [[nodiscard]] std::string text_of(std::string_view part, std::size_t most) const {
    return reading_part(*file, {}, line - 1,
                        [&](Scanner&, std::size_t&) { return fill_in(part, values, most); });
  }

  /// Takes its length from `budget`.
  [[nodiscard]] Heading heading(std::size_t& budget) const {
    const std::string text = text_of(pattern.substr(0, pattern.find("\n[program]")), budget);
    budget -= text.size();
    return reading_part(*file, text, lines_before_pattern, [&](Scanner& scanner, std::size_t& at) {
      Heading heading = PlanReader(scanner, at, file->weights, 0).read_heading();
      BRAID_REQUIRE(!heading.outputs.empty() || !heading.inputs.empty(),
                    "the [plan] of a template must list its inputs and outputs");
      return heading;
    });
  }

  std::shared_ptr<const SavedPlan> operator()() const {
    const std::string text = text_of(pattern, most_text);
    return reading_part(*file, text, lines_before_pattern, [&](Scanner& scanner, std::size_t& at) {
      auto plan =
          std::make_shared<const SavedPlan>(read_plan(*file, number, scanner, at, text.size()));
      if (scanner.find_statement()) scanner.unexpected("[plans]");
      return plan;
    });
  }
};

std::size_t count_lines(std::string_view text) { return std::ranges::count(text, '\n'); }

/// `section` goes from just after a [plans] to the next.
void read_template(const std::shared_ptr<const File>& file, std::string_view section,
                   std::size_t lines_before, std::size_t& budget, std::vector<StoredPlan>& plans) {
  const std::string_view table = section.substr(0, section.find("\n[plan]"));
  std::vector<Row> rows;
  const Row blank{file, 0, section.substr(table.size()), lines_before + count_lines(table)};
  reading_part(*file, table, lines_before, [&](Scanner& scanner, std::size_t& line) {
    while (scanner.find_statement() || rows.empty()) {
      line = scanner.line();
      if (!scanner.accept_word("with")) scanner.unexpected("'with'");
      Row& row = rows.emplace_back(blank);
      row.number = plans.size() + rows.size();
      row.line = lines_before + line;
      while (scanner.peek() != '\n') row.values.push_back(scanner.word("a value"));
    }
  });
  for (Row& row : rows) {
    Heading heading = row.heading(budget);
    plans.push_back({std::move(heading), std::move(row)});
  }
}

}  // namespace

Heading heading_of(const Program& program, const Specialisation& specialisation) {
  return {ports_of(program, program.inputs), ports_of(program, program.outputs), specialisation};
}

Contents read(const std::filesystem::path& path) {
  constexpr std::string_view divider = "\n[plans]";
  const auto file = std::make_shared<File>();
  file->name = path.string();
  file->text = files::reading(path, &files::Reader::rest);
  std::string_view rest = file->text;
  const auto take_part = [&] {
    const std::string_view part = rest.substr(0, rest.find(divider));
    rest.remove_prefix(part.size());
    return part;
  };

  std::vector<StoredPlan> plans;
  SizeNames size_names;
  const std::string_view written_out = take_part();
  text::reading(written_out, file->name, [&](Scanner& scanner, std::size_t& line) {
    const std::string digest = read_first_lines(scanner, line);
    if (!digest.empty()) file->weights = read_weights(path, digest);
    size_names = read_size_names(scanner, line);
    do {
      plans.push_back(
          stored(read_plan(*file, plans.size() + 1, scanner, line, written_out.size())));
    } while (scanner.find_statement());
  });

  std::size_t budget = Row::most_text;
  for (std::size_t lines = count_lines(written_out); !rest.empty();) {
    rest.remove_prefix(divider.size());
    const std::string_view section = take_part();
    read_template(file, section, ++lines, budget, plans);
    lines += count_lines(section);
  }
  return {std::move(plans), std::move(size_names)};
}

std::string weights_named_by(const std::filesystem::path& path) {
  try {
    files::Reader file(path);
    const std::string start = file.text(std::min<std::uint64_t>(file.remaining(), 1 << 16));
    return text::reading(start, {}, read_first_lines);
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace braid::plan_file
