#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/utsname.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "nvml/host.hpp"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#else
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace gpuprobe::host {

void* open_library(const std::string& path, std::string& failure) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library) {
    // The message is about a dependency when the library itself was found.
    failure = dlerror();
    if (failure.rfind(path, 0) != 0) failure = path + ": " + failure;
  }
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::string file_holding(void* symbol) {
  Dl_info info{};
  return dladdr(symbol, &info) != 0 && info.dli_fname ? info.dli_fname : "";
}

void call_in_forked_children(void (*handler)()) noexcept {
  pthread_atfork(nullptr, nullptr, handler);
}

#ifdef __APPLE__
bool can_fence_all_threads() noexcept { return false; }
void fence_all_threads() {}
#else
bool can_fence_all_threads() noexcept {
  const long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

void fence_all_threads() {
  // Here and not at import, since registering can take milliseconds the first time.
  syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
  syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
}
#endif

char** environment() { return environ; }

bool is_wsl() {
  utsname system{};
  return uname(&system) == 0 && strcasestr(system.release, "microsoft") != nullptr;
}

int count_device_nodes(const std::string& directory) {
  constexpr std::string_view prefix = "nvidia";
  DIR* listing = opendir(directory.c_str());
  if (!listing) return 0;
  int count = 0;
  while (const dirent* entry = readdir(listing)) {
    const std::string_view name = entry->d_name;
    if (name.size() > prefix.size() && name.substr(0, prefix.size()) == prefix &&
        name.find_first_not_of("0123456789", prefix.size()) == std::string_view::npos) {
      ++count;
    }
  }
  closedir(listing);
  return count;
}

std::optional<Memory> memory() {
  std::FILE* file = std::fopen("/proc/meminfo", "re");
  if (!file) return std::nullopt;
  std::uint64_t total_kib = 0;
  std::uint64_t available_kib = 0;
  const int found =
      std::fscanf(file, "MemTotal: %" SCNu64 " kB MemFree: %*u kB MemAvailable: %" SCNu64,
                  &total_kib, &available_kib);
  std::fclose(file);
  if (found != 2) return std::nullopt;
  return Memory{total_kib * 1024, available_kib * 1024};
}

}  // namespace gpuprobe::host
