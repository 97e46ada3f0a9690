#include <dirent.h>
#include <dlfcn.h>
#include <locale.h>  // NOLINT(modernize-deprecated-headers): POSIX's part is not in <clocale>.
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include "os/host.hpp"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#else
#include <linux/membarrier.h>
#include <sys/syscall.h>
#endif

namespace gpuprobe::os {

namespace {

// In any other locale, the C library reads the environment to translate its messages.
class PlainLocale {
 public:
  PlainLocale() = default;
  ~PlainLocale() { uselocale(before_); }
  PlainLocale(const PlainLocale&) = delete;
  PlainLocale& operator=(const PlainLocale&) = delete;

 private:
  static inline const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const locale_t before_ = uselocale(plain);
};

}  // namespace

void* open_library(const std::string& path, std::string& failure) {
  const PlainLocale locale;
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

void start_thread([[maybe_unused]] const char* name, std::function<void()> body) {
  // A new thread inherits its creator's mask.
  struct Masked {
    sigset_t before{};
    Masked() {
      sigset_t all;
      sigfillset(&all);
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~Masked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } masked;
  std::thread([=, run = std::move(body)] {
#ifdef __linux__
    pthread_setname_np(pthread_self(), name);
#endif
    const PlainLocale locale;
    run();
  }).detach();
}

std::string output_of_handler(int signal, int pipe) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  struct sigaction action{};
  if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_DFL) return {};
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  pthread_kill(pthread_self(), signal);
  std::string output(1 << 16, '\0');
  const ssize_t length = read(pipe, output.data(), output.size());
  output.resize(length > 0 ? static_cast<std::size_t>(length) : 0);
  return output;
}

void send_byte(std::intptr_t socket) {
  send(static_cast<int>(socket), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void close_socket(std::intptr_t socket) { close(static_cast<int>(socket)); }

#ifdef __APPLE__
void* loaded_cuda() { return nullptr; }
long this_thread_id() { return 0; }
bool is_thread_alive(long) { return false; }
bool can_fence_all_threads() noexcept { return false; }
void fence_all_threads() {}
#else
// Not by trying dlopen's RTLD_NOLOAD, with which glibc leaks at every miss, nor by dl_iterate_phdr,
// whose lock a forked child can inherit.
void* loaded_cuda() {
  std::FILE* maps = std::fopen("/proc/self/maps", "re");
  if (!maps) return nullptr;
  void* library = nullptr;
  for (char line[4352]; !library && std::fgets(line, sizeof line, maps);) {
    if (!std::strstr(line, "/libcuda.so")) continue;
    if (char* end = std::strchr(line, '\n')) *end = '\0';
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): this loads nothing new.
    library = dlopen(std::strchr(line, '/'), RTLD_LAZY | RTLD_NOLOAD);
  }
  std::fclose(maps);
  return library;
}

long this_thread_id() { return syscall(SYS_gettid); }
bool is_thread_alive(long id) { return syscall(SYS_tgkill, getpid(), id, 0) == 0; }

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

bool rename_over(const std::string& from, const std::string& to) {
  return std::rename(from.c_str(), to.c_str()) == 0;
}

bool make_folder(const std::string& path) { return mkdir(path.c_str(), 0777) == 0; }

void set_access(const std::string& path, unsigned mode, unsigned group) {
  struct stat found{};
  const bool has_group = (stat(path.c_str(), &found) == 0 && found.st_gid == group) ||
                         chown(path.c_str(), static_cast<uid_t>(-1), group) == 0;
  chmod(path.c_str(), static_cast<mode_t>(has_group ? mode : mode & ~070U));
}

const char* const kPathSeparators = "/";

void call_at_exit([[maybe_unused]] void (*handler)(int, void*)) {
#ifdef __GLIBC__
  on_exit(handler, nullptr);
#endif
}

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

double cpu_seconds_of_other_threads() {
  const auto seconds = [](clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  return seconds(CLOCK_PROCESS_CPUTIME_ID) - seconds(CLOCK_THREAD_CPUTIME_ID);
}

}  // namespace gpuprobe::os
