#include "os/appended_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include "os/host.hpp"

namespace gpuprobe::os {
namespace {

#ifdef _WIN32
constexpr int kForWriting = O_WRONLY | O_BINARY | O_NOINHERIT;
#else
constexpr int kForWriting = O_WRONLY | O_CLOEXEC;
#endif
constexpr unsigned kOwnerOnly = 0600, kUpToUmask = 0666;

int write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const auto count = ::write(descriptor, text.data(), static_cast<unsigned>(text.size()));
    if (count < 0) return errno;
    text.remove_prefix(static_cast<std::size_t>(count));
  }
  return 0;
}

// Some file systems admit only now that they are full.
int close_after(int descriptor, int error) {
  return ::close(descriptor) == 0 || error ? error : errno;
}

}  // namespace

AppendedFile::AppendedFile(std::string path)
    : path_(std::move(path)), folder_(path_.substr(0, path_.find_last_of(kPathSeparators))) {}

void AppendedFile::note(const std::string& path, std::optional<Access>& access) {
  struct stat found{};
  if (::stat(path.c_str(), &found) == 0)
    access = {found.st_mode & 07777U, static_cast<unsigned>(found.st_gid)};
}

int AppendedFile::replace(std::string_view text) {
  const std::string draft = path_ + ".part";
  note(path_, file_access_);
  note(folder_, folder_access_);
  std::remove(draft.c_str());
  const int descriptor =
      ::open(draft.c_str(), kForWriting | O_CREAT | O_EXCL, file_access_ ? kOwnerOnly : kUpToUmask);
  if (descriptor < 0) return errno;
  int error = close_after(descriptor, write_all(descriptor, text));
  note(path_, file_access_);  // Again, since the writing can take long.
  if (file_access_) set_access(draft, file_access_->mode, file_access_->group);
  if (!error && !rename_over(draft, path_)) error = errno;
  if (error) std::remove(draft.c_str());
  size_ = text.size();
  return error;
}

int AppendedFile::append(std::string_view text, std::size_t overlap) {
  note(path_, file_access_);
  note(folder_, folder_access_);
  const int descriptor = ::open(path_.c_str(), kForWriting | (overlap ? 0 : O_APPEND));
  if (descriptor < 0) return errno;
  const auto is_as_left = [&] {
    return static_cast<std::size_t>(::lseek(descriptor, 0, SEEK_END)) == size_;
  };
  if (!is_as_left()) return close_after(descriptor, ENOENT);
  ::lseek(descriptor, -static_cast<long>(overlap), SEEK_END);
  size_ += text.size() - overlap;
  const int error = write_all(descriptor, text);
  return close_after(descriptor, error || is_as_left() ? error : ENOENT);
}

void AppendedFile::restore_folder() const {
  for (std::size_t end = 0;
       (end = folder_.find_first_of(kPathSeparators, end + 1)) < folder_.size();)
    make_folder(folder_.substr(0, end));
  if (make_folder(folder_) && folder_access_)
    set_access(folder_, folder_access_->mode, folder_access_->group);
}

}  // namespace gpuprobe::os
