#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <thread>

#include "cli/commands.h"
#include "cli/completion.h"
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

void add_flag(CLI::App& parser, const Flag& flag) {
  const Overloaded add{[&](bool* value) { return parser.add_flag(flag.name, *value, flag.help); },
                       [&](auto* value) { return parser.add_option(flag.name, *value, flag.help); }};
  CLI::Option& option = *std::visit(add, flag.value);
  if (flag.need == Flag::Need::required) {
    option.required();
  } else if (option.nonpositional()) {
    option.capture_default_str();
  }
  if (!flag.choices.empty()) option.check(CLI::IsMember(flag.choices));
}

auto all_commands() {
  return std::array{train_command(),    plan_command(),   prepare_command(), eval_command(),
                    generate_command(), export_command(), inspect_command(), samples_command(),
                    rewind_command(),   report_command(), config_command()};
}

void print_completions(const std::vector<std::string>& words) {
  const auto commands = all_commands();
  std::vector<Usage> usages(commands.size());
  for (size_t i = 0; i < usages.size(); ++i) usages[i] = commands[i]->usage();
  for (const std::string& completion : complete(usages, words)) std::puts(completion.c_str());
}

// Every rank has the same arguments, so they all end up with the same command or the same error.
void run_command(int argc, char** argv, const World& world) {
  CLI::App app("Trains transformers, alone or under mpirun.", "kerf");
  app.set_version_flag("--version", describe_version);
  app.require_subcommand(0, 1);

  const auto commands = all_commands();
  const Command* chosen = nullptr;
  for (const auto& command : commands) {
    const Usage usage = command->usage();
    CLI::App& parser = *app.add_subcommand(usage.name, usage.summary);
    for (const Flag& flag : usage.flags) add_flag(parser, flag);
    parser.footer("Example:\n  " + usage.example);
    parser.callback([&chosen, parsed = command.get()] { chosen = parsed; });
  }
  app.footer("Each command has its own --help, with an example.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    if (world.rank() == 0) app.exit(request);
    return;
  } catch (const CLI::ParseError& failure) {
    throw JobError(2, fmt::format("{}; see kerf --help", failure.what()));
  }
  if (chosen == nullptr) throw JobError(2, "no command was given; see kerf --help");
  chosen->run(world);
}

int run_job(int argc, char** argv) {
  // Without MPI, since a shell under srun has a rank's environment.
  if (argc > 1 && std::string_view(argv[1]) == "--complete") {
    print_completions({argv + 2, argv + argc});
    return has_written_all_output() ? 0 : 1;
  }
  // Before MPI starts, which may take a while.
  if (argc > 1 && std::string_view(argv[1]) == "train") listen_for_stop_signals();
  const World world;
  try {
    run_command(argc, argv, world);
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
