#include "tiles/contraction/pack.h"

#include <algorithm>

#include "tiles/contraction/contraction.h"

namespace primlib {
namespace {

// Rows that are read side by side: few enough for the hardware to follow each as a stream.
constexpr int64_t kStreams = 8;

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

Upcoming memory_of(DataType type, const View& view, int64_t rows, int64_t columns) {
  const int64_t size = size_of(type);
  if (view.column_stride == 1) return {view.data, rows, columns * size, view.row_stride * size};
  if (view.row_stride == 1) return {view.data, columns, rows * size, view.column_stride * size};
  return {};
}

void pack_panels(DataType type, const View& from, int64_t rows, int64_t columns, float* to) {
  const int64_t copied = from.column_stride == 1 ? columns / kPanel : 0;
  with_type(type, [&]<class T>(T) {
    copy_whole_panels(static_cast<const T*>(from.data), from.row_stride, rows, copied, to);
  });
  for (int64_t first = copied * kPanel; first < columns; first += kPanel) {
    const int64_t width = std::min<int64_t>(kPanel, columns - first);
    to_f32(type, from.from(type, 0, first), rows, width, to + first * rows, kPanel);
  }
}

}  // namespace primlib
