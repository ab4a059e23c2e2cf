#include "tiles/pack.h"

#include <algorithm>

#include "tiles/contraction.h"

namespace primlib {
namespace {

// Rows that are read side by side: few enough for the hardware to follow each as a stream.
constexpr int64_t kStreams = 8;

template <class T>
PRIMLIB_INLINE void transpose_square(const T* from, int64_t from_stride, float* to,
                                     int64_t to_stride) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = load(from + i * from_stride);
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) store(to + i * to_stride, square[i]);
}

// Needs a whole square. The squares at the edges overlap those before them.
template <class T>
void transpose_block(const T* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                     int64_t to_stride) {
  for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
    const int64_t column = std::min(next_column, columns - kLanes);
    for (int64_t next_row = 0; next_row < rows; next_row += kLanes) {
      const int64_t row = std::min(next_row, rows - kLanes);
      transpose_square(from + column * from_stride + row, from_stride,
                       to + row * to_stride + column, to_stride);
    }
  }
}

template <class T>
void copy_whole_panels(const T* from, int64_t from_stride, int64_t rows, int64_t panels,
                       float* to) {
  for (int64_t first = 0; first < rows; first += kStreams) {
    const int64_t last = std::min(rows, first + kStreams);
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t row = first; row < last; ++row) {
        const T* source = from + row * from_stride + panel * kPanel;
        float* target = to + (panel * rows + row) * kPanel;
        for (int j = 0; j < kPanel; j += kLanes) store(target + j, load(source + j));
      }
    }
  }
}

}  // namespace

void pack_rows(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  if (from.row_stride == 1 && std::min(rows, columns) >= kLanes) {
    return with_type(from.type, [&]<class T>(T) {
      transpose_block(static_cast<const T*>(from.data), from.column_stride, rows, columns, to,
                      to_stride);
    });
  }
  for (int64_t row = 0; row < rows; ++row) {
    to_f32(from.type, from.from(row, 0).data, from.column_stride, to + row * to_stride, columns);
  }
}

void pack_panels(const Matrix& from, int64_t rows, int64_t columns, float* to) {
  const int64_t copied = from.column_stride == 1 ? columns / kPanel : 0;
  with_type(from.type, [&]<class T>(T) {
    copy_whole_panels(static_cast<const T*>(from.data), from.row_stride, rows, copied, to);
  });
  for (int64_t first = copied * kPanel; first < columns; first += kPanel) {
    const int64_t width = std::min<int64_t>(kPanel, columns - first);
    pack_rows(from.from(0, first), rows, width, to + first * rows, kPanel);
  }
}

}  // namespace primlib
