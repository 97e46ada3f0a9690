// What the core needs from the operating system.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace gpuprobe::os {

// On failure gives null, and the loader's message in `failure`.
void* open_library(const std::string& path, std::string& failure);
void* find_symbol(void* library, const char* name);
std::string file_holding(void* symbol);
// Null unless the program has loaded CUDA's driver library itself.
void* loaded_cuda();

void call_in_forked_children(void (*handler)()) noexcept;

// Starts a detached thread that receives no signal, so that Ctrl-C reaches the program's own.
void start_thread(const char* name, std::function<void()> body);
// An id stays alive until the kernel has stopped counting its thread. Only Linux tells.
double cpu_seconds_of_other_threads();
long this_thread_id();
bool is_thread_alive(long id);

// Sends a byte to a socket without blocking. The caller owns the socket.
void send_byte(std::intptr_t socket);
void close_socket(std::intptr_t socket);

// Has every running thread of this process execute a full memory barrier.
bool can_fence_all_threads() noexcept;
void fence_all_threads();

// The C library's variables: what CUDA reads, and what os.putenv writes.
char** environment();

// In one step, whether or not `to` exists. On failure it sets errno.
bool rename_over(const std::string& from, const std::string& to);
// False if it exists, or cannot be made.
bool make_folder(const std::string& path);
// Where the group cannot be set, it gets no rights. Windows has neither.
void set_access(const std::string& path, unsigned mode, unsigned group);
extern const char* const kPathSeparators;

// The handler gets the exit status. Only glibc tells that, so elsewhere it is never called.
void call_at_exit(void (*handler)(int status, void* unused));

// Runs a signal's handler on this thread, and gives what it wrote to that pipe, which does not
// block. Windows gives nothing.
std::string output_of_handler(int signal, int pipe);

bool is_wsl();

// The entries of `directory` that are named nvidia<digits>.
int count_device_nodes(const std::string& directory);

struct Memory {
  std::uint64_t total;
  std::uint64_t available;
};
std::optional<Memory> memory();

}  // namespace gpuprobe::os
