#include "tiles/stages/joined_rows.h"

#include <algorithm>
#include <numeric>

#include "simd/lookup.h"
#include "tiles/prefetch.h"

namespace primlib {
namespace {

constexpr int kMostViews = 6;
// The values of a joined row, at most and where any number would do.
constexpr int64_t kLongest = 2048, kLongEnough = 512;
// From these lengths on, a row costs more to write out than joining it saves (Zen 5).
constexpr int64_t kShortRepeatedRow = 8 * kLanes, kShortConstantRow = 2 * kLanes;
// Stores run on for less than this past the end of a row.
constexpr int64_t kSpill = sizeof(Vec);

// Each of `rows` values, `columns` times over.
template <class T>
void spread(const View& from, int64_t rows, int64_t columns, char* to) {
  using Run = Lanes<uint32_t>::type;
  constexpr uint32_t kOnes = ~0u / T(~0u);
  const int64_t bytes = columns * sizeof(T), stride = from.row_stride;
  const auto fill = [&](auto store_row) {
    for (auto* value = static_cast<const T*>(from.data); rows > 0;
         --rows, value += stride, to += bytes)
      store_row(Run{} + load_as<T>(value) * kOnes);
  };
  if (2 * bytes <= kSpill) return fill([&](Run run) { std::memcpy(to, &run, sizeof(Run) / 2); });
  fill([&](Run run) {
    store_as(to, run);
    for (int64_t at = sizeof(Run); at < bytes; at += sizeof(Run)) store_as(to + at, run);
  });
}

// Writes `rows` rows of a broadcast operand end to end.
void write_out(const View& from, int64_t size, int64_t rows, int64_t columns, char* to) {
  if (from.column_stride == 0) {
    const auto loop = size == 4 ? spread<uint32_t> : size == 2 ? spread<uint16_t> : spread<uint8_t>;
    return loop(from, rows, columns, to);
  }
  const int64_t row_bytes = columns * size, bytes = rows * row_bytes;
  if (row_bytes % 4 == 0 && kSpill % row_bytes == 0) {  // As the blocks of channels do.
    const int words = row_bytes / 4;
    const Vec row = load_first(static_cast<const float*>(from.data), words);
    const Vec copies = look_up(row, lane_indices() & (words - 1));
    for (int64_t at = 0; at < bytes; at += sizeof(Vec)) store_as(to + at, copies);
    return;
  }
  std::memcpy(to, from.data, row_bytes);
  for (int64_t done = row_bytes; done < bytes; done *= 2) {
    std::memcpy(to + done, to, std::min(done, bytes - done));
  }
}

}  // namespace

void with_joined_rows(const Epilogue& epilogue, const View* views, int64_t rows, int64_t columns,
                      bool streams, TileFunction apply) {
  const int count = 2 + epilogue.operand_types().size();
  const auto continues = [&](const View& view) {
    return view.row_stride == columns * view.column_stride;
  };
  const auto repeats = [](const View& view) {
    return view.row_stride == 0 && view.column_stride == 1;
  };
  const auto suits = [&](const View& view) {
    if (continues(view)) return true;
    const int64_t longest = repeats(view) ? kShortRepeatedRow : kShortConstantRow;
    return (repeats(view) || view.column_stride == 0) && columns < (streams ? kLongest : longest);
  };
  if (rows * columns < kLongEnough || rows < 4 || count > kMostViews ||
      !std::all_of(views, views + 2, continues) || std::all_of(views, views + count, continues) ||
      !std::all_of(views + 2, views + count, suits)) {
    return apply(views, rows, columns);
  }

  DataType types[kMostViews] = {epilogue.dst_type(), epilogue.source_type()};
  std::ranges::copy(epilogue.operand_types(), types + 2);
  // Where the operands come round again after whole lines, one copy serves all the joined rows.
  const int64_t period = std::lcm(columns, kLineBytes / 2);
  const bool is_periodic =
      period <= kLongest && std::all_of(views + 2, views + count, [&](const View& view) {
        return continues(view) || repeats(view);
      });
  const int64_t length = is_periodic ? divide_up(kLongEnough, period) * period : kLongest;
  const int64_t total = rows * columns;
  // A joined row may begin and end within the given ones.
  alignas(64) char copies[kMostViews - 2][3 * kLongest * sizeof(float) + kSpill];
  for (int i = 2; i < count; ++i) {
    if (!repeats(views[i])) continue;
    const int64_t needed = std::min(rows, divide_up(length, columns) + 1);
    write_out(views[i], size_of(types[i]), needed, columns, copies[i - 2]);
  }

  const auto take = [&](int64_t first, int64_t height, int64_t width) {
    const int64_t row = first / columns, column = first % columns;
    View joined[kMostViews];
    for (int i = 0; i < count; ++i) {
      const View& view = views[i];
      if (continues(view)) {
        joined[i] = view.from(types[i], row, column);
        joined[i].row_stride = width * view.column_stride;
        continue;
      }
      if (!repeats(view)) {
        write_out(view.from(types[i], row, 0), size_of(types[i]),
                  divide_up(column + width, columns), columns, copies[i - 2]);
      }
      joined[i] = {advance(copies[i - 2], types[i], column), 0, 1};
    }
    apply(joined, height, width);
    return height * width;
  };
  const int64_t head = -reinterpret_cast<uintptr_t>(views[0].data) % kLineBytes / size_of(types[0]);
  for (int64_t first = streams && head ? take(0, 1, head) : 0; first < total;) {
    const int64_t width = std::min(length, total - first);
    first += take(first, is_periodic ? (total - first) / width : 1, width);
  }
}

}  // namespace primlib
