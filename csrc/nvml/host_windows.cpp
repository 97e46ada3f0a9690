#include <stdlib.h>
#include <windows.h>

#include "nvml/host.hpp"

namespace gpuprobe::host {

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

bool can_fence_all_threads() noexcept { return true; }
void fence_all_threads() { FlushProcessWriteBuffers(); }

char** environment() { return _environ; }

// Windows has no fork, no device nodes and no integrated NVIDIA part that NVML lists.
void call_in_forked_children(void (*)()) noexcept {}
bool is_wsl() { return false; }
int count_device_nodes(const std::string&) { return 0; }
std::optional<Memory> memory() { return std::nullopt; }

}  // namespace gpuprobe::host
