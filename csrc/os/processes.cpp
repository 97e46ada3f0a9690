#include "os/processes.hpp"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

#include <cstdio>
#include <string>

#include "os/host.hpp"

namespace gpuprobe::os {

bool is_this_process(unsigned id) {
  return id == static_cast<unsigned>(getpid()) || is_thread_alive(static_cast<long>(id));
}

#ifdef __linux__
namespace {

std::string link_target(const char* path) {
  char target[64];
  const ssize_t length = readlink(path, target, sizeof target);
  return length < 0 ? "" : std::string(target, static_cast<std::size_t>(length));
}

// 0 for a process that has none, has ended or is hidden from us.
unsigned parent_of(unsigned id) {
  std::FILE* status = std::fopen(("/proc/" + std::to_string(id) + "/status").c_str(), "re");
  if (!status) return 0;
  unsigned parent = 0;
  for (char line[256]; std::fgets(line, sizeof line, status);) {
    if (std::sscanf(line, "PPid: %u", &parent) == 1) break;
  }
  std::fclose(status);
  return parent;
}

}  // namespace

// The kernel fixes this number.
bool is_in_host_pid_namespace() { return link_target("/proc/self/ns/pid") == "pid:[4026531836]"; }

bool can_see_parents() { return link_target("/proc/self") == std::to_string(getpid()); }

bool is_descendant(unsigned id) {
  // Bounded, since ids that are reused during the walk could form a loop.
  for (int depth = 0; id != 0 && depth < 1000; ++depth) {
    id = parent_of(id);
    if (id == static_cast<unsigned>(getpid())) return true;
  }
  return false;
}
#else
bool is_in_host_pid_namespace() { return true; }
bool can_see_parents() { return false; }
bool is_descendant(unsigned) { return false; }
#endif

}  // namespace gpuprobe::os
