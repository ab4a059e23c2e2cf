#include "tiles/convolution/image_levels.h"

#include <algorithm>

#include "simd/transpose.h"

namespace primlib {
namespace {

// Pixels by channels of T, and where their steps go.
template <class T>
struct Run {
  const T* from;
  int64_t pixel_stride, channel_stride, pixels, channels;
  View to;
  Level shift;

  // For contiguous channels, kCount at a time. The last of them spill into the next pixel.
  template <int kCount>
  void copy_pixels() const {
    using Values = typename VectorOf<T, kCount>::type;
    using Levels = typename VectorOf<Level, kCount>::type;
    // Levels may be wider than a register, so no function takes or returns them by value.
    const auto store_levels = [added = shift](Level* place, Values values, const Levels& mask) {
      const Levels levels = (__builtin_convertvector(values, Levels) + added) & mask;
      std::memcpy(place, &levels, sizeof levels);
    };
    const int64_t whole = channels / kCount * kCount, rest = channels - whole;
    Levels kept{};
    for (int i = 0; i < rest; ++i) kept[i] = -1;
    // What follows a pixel is readable as far as the later ones reach.
    const int64_t readable = pixel_stride > 0 ? pixels - divide_up(kCount, pixel_stride) : 0;
    const int64_t count = pixels, step = pixel_stride, pitch = to.row_stride * kStepDepth;
    const T* source = from;
    Level* target = static_cast<Level*>(to.data);
    for (int64_t pixel = 0; pixel < count; ++pixel, source += step, target += pitch) {
      for (int64_t c = 0; c < whole; c += kCount) {
        store_levels(target + c, load_as<Values>(source + c), ~Levels{});
      }
      if (rest == 0) continue;
      Values last{};
      if (__builtin_expect(pixel < readable, true)) {
        last = load_as<Values>(source + whole);
      } else {
        T values[kCount] = {};
        std::copy_n(source + whole, rest, values);
        last = load_as<Values>(values);
      }
      store_levels(target + whole, last, kept);
    }
  }

  // Pixels of three channels end to end, as in a photograph. Returns how many it has copied.
  int64_t copy_colours() const {
    using Line = typename VectorOf<uint8_t, sizeof(Vec)>::type;
    const auto spread = []<int... kByte>(Line line, std::integer_sequence<int, kByte...>) {
      return __builtin_shufflevector(line, line,
                                     (kByte / 16 * 16 + kByte % 16 / 4 * 3 + kByte % 4)...);
    };
    const T* source = from;
    uint32_t* target = static_cast<uint32_t*>(to.data);
    const uint8_t added = shift;
    int64_t done = 0;
    for (const int64_t count = pixels; 3 * (count - done) >= int64_t{sizeof(Vec)}; done += kLanes) {
      // Bytes move only within 128 bits, so each four pixels go there first.
      const Vec words = load_as<Vec>(source + 3 * done);
      const Vec fours = shuffle(words, words, [](int lane) { return lane / 4 * 3 + lane % 4; });
      const Line levels = spread(Line(fours), std::make_integer_sequence<int, sizeof(Vec)>{});
      store_as(target + done, Bits(levels + added) & 0xffffffu);
    }
    return done;
  }

  // One step of some pixels. The compiler makes vectors of it where those are contiguous.
  void copy_step(int64_t step, Range some, uint32_t* __restrict words) const {
    const int64_t first = step * kStepDepth, stride = pixel_stride;
    const T* planes[kStepDepth];
    const Level added = shift;
    uint32_t kept = 0;
    constexpr int kBits = 8 * sizeof(Level);
    constexpr uint32_t kMask = (1u << kBits) - 1;
    for (int t = 0; t < kStepDepth; ++t) {
      planes[t] = from + std::min(first + t, channels - 1) * channel_stride + some.begin * stride;
      if (first + t < channels) kept |= kMask << t * kBits;
    }
    for (int64_t i = 0; i < some.size(); ++i) {
      uint32_t word = 0;
      unrolled<kStepDepth>(
          [&](int t) { word |= ((planes[t][i * stride] + added) & kMask) << t * kBits; });
      words[i] = word & kept;
    }
  }

  // For any strides: a plane for each step, which is then turned if `to` has contiguous steps.
  void copy_planes() const {
    constexpr int64_t kPiece = 128;
    const int64_t steps = divide_up(channels, kStepDepth);
    uint32_t* target = static_cast<uint32_t*>(to.data);
    if (to.row_stride == 1) {
      for (int64_t step = 0; step < steps; ++step) {
        copy_step(step, {0, pixels}, target + step * to.column_stride);
      }
      return;
    }
    alignas(64) uint32_t planes[kLanes][kPiece];
    for (int64_t first = 0; first < steps; first += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, steps - first);
      for (int64_t pixel = 0; pixel < pixels; pixel += kPiece) {
        const Range some{pixel, std::min(pixels, pixel + kPiece)};
        for (int64_t i = 0; i < count; ++i) copy_step(first + i, some, planes[i]);
        const View part = to.from(DataType::f32, pixel, first);
        from_f32(DataType::f32, reinterpret_cast<float*>(planes), kPiece, count, some.size(),
                 {part.data, part.column_stride, part.row_stride});
      }
    }
  }

  void copy(bool may_spill) const {
    constexpr int kWidest = kLanes * kStepDepth;
    if (channel_stride != 1 || to.column_stride != 1 || !may_spill) return copy_planes();
    if (pixel_stride == channels && to.row_stride * kStepDepth == channels) {
      return Run{from, 0, 1, 1, pixels * channels, to, shift}.copy_pixels<kWidest>();
    }
    if (channels <= 4) {
      const bool has_colours = kStepDepth == 4 && channels == 3 && pixel_stride == 3;
      const int64_t done = has_colours ? copy_colours() : 0;
      const Run rest{from + done * pixel_stride,      pixel_stride, 1, pixels - done, channels,
                     to.from(DataType::f32, done, 0), shift};
      return rest.copy_pixels<4>();
    }
    channels <= 16 ? copy_pixels<std::min(16, kWidest)>() : copy_pixels<kWidest>();
  }
};

}  // namespace

void copy_levels(const Image& from, const Image& to, const PixelBox& box, int64_t channels,
                 Range groups, Range steps, int32_t shift) {
  const int64_t group_steps = divide_up(channels, kStepDepth);
  // Groups of whole steps follow one another in both images.
  const int64_t joined = channels % kStepDepth ? 1 : groups.size();
  const int64_t first = steps.begin * kStepDepth;
  const int64_t count =
      (joined - 1) * channels + std::min(steps.end * kStepDepth, channels) - first;
  for (int64_t group = groups.begin; group < groups.end; group += joined) {
    Image both[] = {from, to};
    both[0].offset += (group * channels + first) * from.channel_stride;
    both[1].offset += (group * group_steps + steps.begin) * to.channel_stride;
    for_each_run(box, 0, both, [&](const View* views, int64_t pixels) {
      const auto copy = [&]<class T>(const T* source) {
        Run<T>{source,   views[0].row_stride, views[0].column_stride, pixels, count,
               views[1], Level(shift)}
            .copy(joined == groups.size());
      };
      from.type == DataType::s8 ? copy(static_cast<const int8_t*>(views[0].data))
                                : copy(static_cast<const uint8_t*>(views[0].data));
    });
  }
}

}  // namespace primlib
