// The newest rows of a table, for one writer that never waits and any number of readers.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace gpuprobe::sampling {

class Ring {
 public:
  // The spare slot is the one being written.
  Ring(std::size_t capacity, std::size_t width)
      : capacity_(capacity),
        width_(width),
        cells_(new std::atomic<double>[(capacity + 1) * width]) {}

  std::size_t width() const { return width_; }

  // Rows are numbered from 0 as they come. The ring has those from oldest() up to written().
  std::uint64_t written() const { return written_.load(); }
  std::uint64_t oldest() const { return std::max<std::uint64_t>(written(), capacity_) - capacity_; }

  void push(const std::vector<double>& row) {
    std::atomic<double>* cells = slot(written());
    for (std::size_t i = 0; i < width_; ++i) cells[i].store(row[i], std::memory_order_release);
    ++written_;
  }

  // Returns how many of the first rows were overwritten meanwhile, and must be thrown away.
  std::size_t copy(std::uint64_t first, std::size_t rows, double* table) const {
    std::size_t spoilt = 0;
    for (std::size_t row = 0; row < rows; ++row) {
      const std::atomic<double>* cells = slot(first + row);
      for (std::size_t i = 0; i < width_; ++i) *table++ = cells[i].load(std::memory_order_acquire);
      if (first + row < oldest()) spoilt = row + 1;
    }
    return spoilt;
  }

 private:
  std::atomic<double>* slot(std::uint64_t row) const {
    return &cells_[row % (capacity_ + 1) * width_];
  }

  const std::size_t capacity_;
  const std::size_t width_;
  const std::unique_ptr<std::atomic<double>[]> cells_;
  std::atomic<std::uint64_t> written_{0};
};

}  // namespace gpuprobe::sampling
