// A NumPy array to fill, reached without NumPy's headers.
#pragma once

#include "python/bindings.hpp"

namespace gpuprobe::python {

class Table {
 public:
  Table(const py::buffer& array, std::size_t cells) : buffer_(array.request(true)) {
    if (!buffer_.item_type_is_equivalent_to<double>() ||
        !PyBuffer_IsContiguous(buffer_.view(), 'C') ||
        static_cast<std::size_t>(buffer_.size) != cells) {
      throw py::value_error("the table must be contiguous float64, and of the right size");
    }
  }

  double* data() const { return static_cast<double*>(buffer_.ptr); }

 private:
  py::buffer_info buffer_;
};

}  // namespace gpuprobe::python
