#include "core/plugin.h"

#include <dlfcn.h>

#include "core/error.h"

namespace kerf {

fs::path find_plugin(std::string_view file, std::string_view library) {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path built = folder / file;
  const fs::path installed = folder.parent_path() / "lib/kerf" / file;
  for (const fs::path& path : {built, installed}) {
    if (std::error_code unreadable; fs::exists(path, unreadable)) return path;
  }
  throw Error("this kerf was built without {}: there is no {} or {}", library, built.string(),
              installed.string());
}

void* load_plugin(const fs::path& path, const char* symbol, std::string_view name) {
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, symbol) : nullptr;
  if (entry == nullptr) throw Error("the {} plug-in does not load: {}", name, ::dlerror());
  return entry;
}

}  // namespace kerf
