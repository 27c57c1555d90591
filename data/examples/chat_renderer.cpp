#include "data/examples/chat_renderer.h"

#include <embedded/render_chat.h>
#include <nlohmann/json.hpp>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "core/file.h"
#include "core/input_limits.h"
#include "data/examples/example_record.h"
#include "proto/json.h"

namespace kerf {

namespace {

// That of the conda environment which a build or an installation may have.
std::string own_python() {
  const fs::path above = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  return above / (fs::exists(above / "lib/kerf") ? "lib/kerf/conda/bin/python3" : "conda/bin/python3");
}

}  // namespace

bool ChatRenderer::Child::start(const std::string& python) {
  std::array<int, 2> ends{};
  ensure(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "cannot make a socket pair");
  socket_ = ends[0];
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_adddup2(&streams, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&streams, ends[1], STDOUT_FILENO);
  // In a group of its own, Ctrl-C does not reach it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  // The working folder may hold a user's json.py.
  std::array<std::string, 4> words{python, "-c",
                                   "import sys; sys.path = [it for it in sys.path if it]; exec(sys.argv[1])",
                                   std::string(embedded::render_chat())};
  const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data(),
                                       nullptr};
  if (::posix_spawnp(&id_, python.c_str(), &streams, &attributes, arguments.data(), environ) != 0) id_ = 0;
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
  ::close(ends[1]);
  return id_ > 0;
}

void ChatRenderer::Child::end() {
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  ::waitpid(std::exchange(id_, 0), nullptr, 0);
}

std::string ChatRenderer::Child::exchange(std::string line) const {
  // In JSON they can only be white space.
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return "";
    rest.remove_prefix(std::max<ssize_t>(0, sent));
  }
  std::string reply;
  for (std::array<char, 1 << 14> block{}; !reply.ends_with('\n');) {
    const ssize_t got = ::recv(socket_, block.data(), block.size(), 0);
    if (got == 0 || (got < 0 && errno != EINTR)) return "";
    reply.append(block.data(), std::max<ssize_t>(0, got));
  }
  return reply;
}

ChatRenderer::ChatRenderer(const proto::ChatTemplate& chat) {
  const char* named = std::getenv("KERF_PYTHON");
  const std::vector<std::string> pythons =
      named != nullptr ? std::vector<std::string>{named}
                       : std::vector<std::string>{own_python(), "/usr/bin/python3", "python3"};
  for (const std::string& python : pythons) {
    child_.end();
    if (!child_.start(python)) continue;
    const auto reply = nlohmann::json::parse(child_.exchange(proto::to_json(chat)), nullptr, false);
    if (!reply.is_object()) continue;
    if (reply.contains("fault")) throw InputError("{}", printable(reply.at("fault").get<std::string>()));
    reply.at("ends").get_to(end_tokens_);
    obstacle_ = printable(reply.at("obstacle").get<std::string>());
    return;
  }
  throw InputError(
      "chat templates need Python with Jinja2 3, which {} does not have; run deploy/setup.sh, install "
      "python3-jinja2, or name another interpreter in KERF_PYTHON",
      printable(pythons.back()));
}

nlohmann::json ChatRenderer::ask(std::string request) const {
  nlohmann::json reply = nlohmann::json::parse(child_.exchange(std::move(request)), nullptr, false);
  if (!reply.is_object()) throw Error("the Python process that applies the chat template has ended");
  if (reply.contains("fault")) throw BadExample("{}", printable(reply.at("fault").get<std::string>()));
  if (reply.contains("stop")) throw InputError("{}", printable(reply.at("stop").get<std::string>()));
  return reply;
}

ChatRenderer::Rendered ChatRenderer::render_example(std::string_view record) {
  const nlohmann::json reply = ask(fmt::format(R"({{"example": {}}})", record));
  Rendered rendered{reply.at("text").get<std::string>()};
  for (const nlohmann::json& span : reply.at("targets"))
    rendered.targets.push_back({span.at(0).get<int64_t>(), span.at(1).get<int64_t>()});
  return rendered;
}

std::string ChatRenderer::render_prompt(const nlohmann::json& messages) {
  return ask(nlohmann::json{{"prompt", messages}}.dump(-1, ' ', false,
                                                       nlohmann::json::error_handler_t::replace))
      .at("text");
}

}  // namespace kerf
