#include <stdlib.h>
#include <winsock2.h>
// winsock2.h must come first.
#include <windows.h>

#include <cerrno>
#include <thread>

#include "os/host.hpp"

namespace gpuprobe::os {

void* open_library(const std::string& path, std::string& failure) {
  HMODULE library = LoadLibraryExA(path.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (!library) failure = path + ": Windows error " + std::to_string(GetLastError());
  return library;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::string file_holding(void* symbol) {
  HMODULE library = nullptr;
  char path[MAX_PATH] = "";
  if (GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, static_cast<LPCSTR>(symbol),
                         &library)) {
    GetModuleFileNameA(library, path, sizeof path);
  }
  return path;
}

void start_thread(const char*, std::function<void()> body) {
  std::thread(std::move(body)).detach();
}
void* loaded_cuda() { return GetModuleHandleA("nvcuda.dll"); }
long this_thread_id() { return 0; }
bool is_thread_alive(long) { return false; }

void send_byte(std::intptr_t socket) { send(static_cast<SOCKET>(socket), "!", 1, 0); }
void close_socket(std::intptr_t socket) { closesocket(static_cast<SOCKET>(socket)); }

bool can_fence_all_threads() noexcept { return true; }
void fence_all_threads() { FlushProcessWriteBuffers(); }

bool rename_over(const std::string& from, const std::string& to) {
  errno = EACCES;
  return MoveFileExA(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING) != 0;
}

bool make_folder(const std::string& path) { return CreateDirectoryA(path.c_str(), nullptr) != 0; }
void set_access(const std::string&, unsigned, unsigned) {}
const char* const kPathSeparators = "/\\";

void call_at_exit(void (*)(int, void*)) {}

std::string output_of_handler(int, int) { return {}; }

char** environment() { return _environ; }

// Windows has no fork, no device nodes and no integrated NVIDIA part that NVML lists.
void call_in_forked_children(void (*)()) noexcept {}
bool is_wsl() { return false; }
int count_device_nodes(const std::string&) { return 0; }
std::optional<Memory> memory() { return std::nullopt; }

double cpu_seconds_of_other_threads() {
  const auto seconds = [](auto get_times, HANDLE handle) {
    FILETIME unused, kernel{}, user{};
    get_times(handle, &unused, &unused, &kernel, &user);
    const auto ticks = [](FILETIME time) {
      return time.dwHighDateTime * 0x1p32 + time.dwLowDateTime;
    };
    return 1e-7 * (ticks(kernel) + ticks(user));
  };
  return seconds(GetProcessTimes, GetCurrentProcess()) -
         seconds(GetThreadTimes, GetCurrentThread());
}

}  // namespace gpuprobe::os
