#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <thread>

#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/suggestions.h"
#include "cli/version.h"
#include "core/input_limits.h"
#include "core/overloaded.h"
#include "parallel/nccl_terms.h"
#include "worker/loops/stop_requests.h"

namespace kerf {
namespace {

void print_error(const char* message) {
  std::fprintf(stderr, "kerf: error: %s\n", printable_lines(message).c_str());
}

// Otherwise the first files to be opened would take their numbers, and their output.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // on which a write fails
  }
}

// If not, it says so.
bool has_written_all_output() {
  const bool has_failed_now = std::fflush(stdout) != 0;
  if (!has_failed_now && std::ferror(stdout) == 0) return true;
  const std::string reason = has_failed_now ? ": " + std::generic_category().message(errno) : "";
  print_error(("some of standard output could not be written" + reason).c_str());
  return false;
}

// A checkpoint's name has them, and CLI11 would take such a number for octal.
std::string without_leading_zeros(std::string digits) {
  while (digits.size() > 1 && digits.front() == '0') digits.erase(0, 1);
  return digits;
}

void add_flag(CLI::App& parser, const Flag& flag) {
  // In its own lists CLI11 takes [a,b] for two entries.
  if (flag.need == Flag::Need::repeated) {
    const auto add = [list = std::get<std::vector<std::string>*>(flag.value)](const std::string& entry) {
      list->push_back(entry);
    };
    parser.add_option_function<std::string>(flag.name, add, flag.help)->trigger_on_parse();
    return;
  }
  const Overloaded add{[&](bool* value) { return parser.add_flag(flag.name, *value, flag.help); },
                       // Some versions of CLI11 would take an empty text for none.
                       [&](std::optional<std::string>* value) {
                         return parser.add_option_function<std::string>(
                             flag.name, [value](const std::string& text) { *value = text; }, flag.help);
                       },
                       [&](auto* value) { return parser.add_option(flag.name, *value, flag.help); }};
  CLI::Option& option = *std::visit(add, flag.value);
  if (std::holds_alternative<int*>(flag.value) || std::holds_alternative<int64_t*>(flag.value) ||
      std::holds_alternative<std::optional<int>*>(flag.value))
    option.transform(without_leading_zeros);
  if (flag.need == Flag::Need::required) {
    option.required();
  } else if (option.nonpositional()) {
    option.capture_default_str();
  }
  if (!flag.choices.empty()) option.check(CLI::IsMember(flag.choices));
}

auto all_commands() {
  return std::array{train_command(),   plan_command(),     prepare_command(), tokenizer_command(),
                    eval_command(),    generate_command(), export_command(),  inspect_command(),
                    samples_command(), rewind_command(),   replay_command(),  report_command(),
                    config_command()};
}

std::vector<Usage> usages_of(std::span<const std::unique_ptr<Command>> commands) {
  std::vector<Usage> usages(commands.size());
  for (size_t i = 0; i < usages.size(); ++i) usages[i] = commands[i]->usage();
  return usages;
}

void print_completions(const std::vector<std::string>& words) {
  const auto commands = all_commands();
  for (const std::string& completion : complete(usages_of(commands), words)) std::puts(completion.c_str());
}

// Null if the words asked only for help or the version. Every rank has the same words, so they all end up
// with the same command or the same error.
const Command* choose_command(std::span<const std::unique_ptr<Command>> commands, int argc, char** argv,
                              bool speaks) {
  CLI::App app("Trains transformers, alone or under mpirun or srun.", "kerf");
  app.set_version_flag("--version", describe_version);
  app.require_subcommand(0, 1);
  const Command* chosen = nullptr;
  for (const auto& command : commands) {
    const Usage usage = command->usage();
    CLI::App& parser = *app.add_subcommand(usage.name, usage.summary);
    for (const Flag& flag : usage.flags) add_flag(parser, flag);
    parser.callback([&chosen, parsed = command.get()] { chosen = parsed; });
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    if (speaks) app.exit(request);
    if (speaks && app.get_subcommands().empty() && dynamic_cast<const CLI::CallForHelp*>(&request) != nullptr)
      fmt::print("Each command has its own --help, with an example.\n");
    // Not as a footer, which some versions of CLI11 wrap.
    for (const Usage& usage : usages_of(commands)) {
      if (speaks && app.got_subcommand(usage.name)) fmt::print("Example:\n  {}\n", usage.example);
    }
    return nullptr;
  } catch (const CLI::ParseError& failure) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const std::string command =
        app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    throw InputError("{}", suggest_correction(usages_of(commands), words)
                               .value_or(fmt::format("{}; see kerf {}--help", failure.what(), command)));
  }
  if (chosen == nullptr) throw InputError("no command was given; see kerf --help");
  return chosen;
}

int run_command(const Command& command, const World& world) {
  try {
    command.run(world);
    return has_written_all_output() ? 0 : 1;
  } catch (const StoppedEarly&) {
    has_written_all_output();
    return StoppedEarly::kExitStatus;
  } catch (const JobError& failure) {
    if (world.rank() == 0) print_error(failure.what());
    return failure.exit_status();
  } catch (const std::exception& failure) {
    if (world.size() == 1) throw;
    if (world.all_fail_too() && world.rank() != 0) {
      std::this_thread::sleep_for(std::chrono::seconds(5));  // rank 0 speaks for all, and ends the job
    } else {
      print_error(fmt::format("{} (rank {} on {})", failure.what(), world.rank(), host_name()).c_str());
    }
    world.abort(exit_status(failure));
  }
}

int run_job(int argc, char** argv) {
  const std::string_view name = argc > 1 ? argv[1] : "";
  if (name == "--complete") {
    print_completions({argv + 2, argv + argc});
    return has_written_all_output() ? 0 : 1;
  }
  // Before MPI starts, which may take a while.
  if (name == "train") listen_for_stop_signals();
  const bool has_ranks = name == "train" || name == "eval" || name == "replay";
  const Launcher launcher = Launcher::find(has_ranks);
  const auto commands = all_commands();
  const Command* command = nullptr;
  std::optional<World> world;
  try {
    command = choose_command(commands, argc, argv, launcher.rank == 0);
    if (command == nullptr) return has_written_all_output() ? 0 : 1;
    if (!has_ranks && launcher.has_several())
      throw InputError("{} is one process; run it without {}{}", name,
                       launcher.kind == Launcher::Kind::srun ? "srun" : "mpirun",
                       name == "plan" ? ", and give --ranks" : "");
    world.emplace(has_ranks ? launcher : Launcher());
  } catch (const InputError& failure) {
    if (launcher.rank == 0) throw;
    // Rank 0 speaks for all, and a launcher may end it as soon as another has failed.
    std::this_thread::sleep_for(std::chrono::seconds(2));
    return failure.exit_status();
  }
  return run_command(*command, *world);
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) {
  kerf::fill_closed_streams();
  kerf::set_nccl_variables();
  try {
    return kerf::run_job(argc, argv);
  } catch (const std::exception& failure) {
    kerf::print_error(failure.what());
    return kerf::exit_status(failure);
  }
}
