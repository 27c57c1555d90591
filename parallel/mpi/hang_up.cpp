#include "parallel/mpi/hang_up.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>

namespace kerf {
namespace {

// From the PMIx standard's ABI. The library is Open MPI's, so it is neither linked nor loaded here.
constexpr int kNoActionTaken = -331;
constexpr std::array kLostConnection{-61, -101, -25};  // as its versions have it
using PassOn = void (*)(int status, void*, size_t, void*, void*, void* event);
using Handler = void (*)(size_t, int, const void*, void*, size_t, void*, size_t, PassOn, void* event);
using Register = int (*)(const int* codes, size_t, void*, size_t, Handler, void (*)(int, size_t, void*),
                         void*);

int terminal() {
  static const int descriptor = ::open("/dev/tty", O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  return descriptor;
}

// Open MPI's own handler comes next, and never learns of an event that is not passed on.
void on_lost_launcher(size_t /*handler*/, int /*code*/, const void* /*source*/, void* /*info*/,
                      size_t /*infos*/, void* /*result*/, size_t /*results*/, PassOn pass_on, void* event) {
  if (::isatty(terminal()) == 0) {
    ::kill(::getpid(), SIGHUP);
  } else {
    pass_on(kNoActionTaken, nullptr, 0, nullptr, nullptr, event);
  }
}

}  // namespace

void outlive_hang_up(const World& world) {
  if (world.ranks_on_host() < world.size() || terminal() < 0) return;
  void* library = ::dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
  void* entry = library != nullptr ? ::dlsym(library, "PMIx_Register_event_handler") : nullptr;
  if (entry == nullptr) return;
  // PMIx registers the handler on a thread of its own, and calls back unless it refuses at once.
  std::promise<void> registered;
  const int status = reinterpret_cast<Register>(entry)(
      kLostConnection.data(), kLostConnection.size(), nullptr, 0, on_lost_launcher,
      [](int, size_t, void* promise) { static_cast<std::promise<void>*>(promise)->set_value(); },
      &registered);
  if (status == 0) registered.get_future().wait();
}

}  // namespace kerf
