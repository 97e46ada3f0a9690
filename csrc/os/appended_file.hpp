// A file that grows, and is now and then replaced. It is open only during a call, which is what
// shows it to the other hosts of a network disk, and has no buffer that a forked child could flush
// again.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace gpuprobe::os {

// Each call gives errno, or 0.
class AppendedFile {
 public:
  explicit AppendedFile(std::string path);

  // In one step. Whoever could not read the old file cannot read the new one.
  int replace(std::string_view text);
  // In place of the last `overlap` bytes. ENOENT also stands for a file that somebody has changed.
  int append(std::string_view text, std::size_t overlap = 0);
  // Makes its folder again, as it was.
  void restore_folder() const;

 private:
  struct Access {
    unsigned mode;
    unsigned group;
  };
  static void note(const std::string& path, std::optional<Access>& access);

  const std::string path_;
  const std::string folder_;
  std::size_t size_ = 0;
  std::optional<Access> file_access_;  // As last seen.
  std::optional<Access> folder_access_;
};

}  // namespace gpuprobe::os
