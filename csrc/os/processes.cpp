#include "os/processes.hpp"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

#include <algorithm>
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

std::vector<unsigned> lineage(unsigned id) {
  // Ids that are reused during the walk could form a loop.
  constexpr std::size_t kDeepest = 1000;
  std::vector<unsigned> ids{id};
  if (!can_see_parents()) return ids;
  while (ids.size() < kDeepest && (id = parent_of(id)) != 0) ids.push_back(id);
  return ids;
}
#else
bool is_in_host_pid_namespace() { return true; }
bool can_see_parents() { return false; }
std::vector<unsigned> lineage(unsigned id) { return {id}; }
#endif

bool is_descendant(unsigned id) {
  const std::vector<unsigned> ids = lineage(id);
  return std::find(ids.begin() + 1, ids.end(), static_cast<unsigned>(getpid())) != ids.end();
}

}  // namespace gpuprobe::os
