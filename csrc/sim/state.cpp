#include "sim/state.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace gpuprobe::sim {
namespace {

struct Mapping {
  std::string path;
  Node* node;
  const Mapping* next;
};
std::atomic<const Mapping*> mappings{nullptr};

Node* map(const char* path) {
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  struct stat info{};
  const bool fits = fstat(file, &info) == 0 && info.st_size == sizeof(Node);
  void* memory =
      fits ? mmap(nullptr, sizeof(Node), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  return memory == MAP_FAILED ? nullptr : static_cast<Node*>(memory);
}

}  // namespace

Node* attach() {
  const char* path = std::getenv("GPUPROBE_SIM_STATE");
  if (!path) return nullptr;
  for (const Mapping* known = mappings.load(); known; known = known->next) {
    if (known->path == path && !known->node->ended) return known->node;
  }
  Node* node = map(path);
  if (!node) return nullptr;
  auto* mapping = new Mapping{path, node, mappings.load()};
  while (!mappings.compare_exchange_weak(mapping->next, mapping)) {
  }
  return node;
}

}  // namespace gpuprobe::sim
