// Element types, conversion, and the fragment: a few neighbours that move in one access.

using Index = long long;

__device__ inline Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
constexpr bool kIs16BitFloat = kSame<T, Half> || kSame<T, BFloat16>;

// The types of narrow.cuh, which convert themselves.
struct Narrow {
  unsigned char code;
};

template <class To, class From>
__device__ inline To bits_as(From value) {
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

// The value of the lane whose number differs from this one's by the bits of `distance`.
template <class T>
__device__ inline T from_lane(T value, int distance) {
  unsigned words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class To>
__device__ inline unsigned convert_pair(float low, float high) {
  return kSame<To, Half> ? floats_to_halves(low, high) : floats_to_bfloats(low, high);
}

template <class To, class From>
__device__ inline To saturate(From value) {
  constexpr int highest = kSame<To, int> ? 0x7fffffff : kSame<To, signed char> ? 127 : 255;
  constexpr int lowest = kSame<To, unsigned char> ? 0 : -highest - 1;
  if (value >= From(highest)) return highest;
  if (value <= From(lowest)) return lowest;
  return value == value ? To(rint(value)) : To(0);
}

// Rounds to the nearest, ties to even. Integers saturate, and take NaN as 0.
template <class To, class From>
__device__ inline To convert(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (__is_base_of(Narrow, From)) {
    return To(value.decode());
  } else if constexpr (__is_base_of(Narrow, To)) {
    return To{{static_cast<unsigned char>(To::encode(value))}};
  } else if constexpr (kSame<From, Half>) {
    return To(half_to_float(value.bits));
  } else if constexpr (kSame<From, BFloat16>) {
    return To(__uint_as_float(unsigned(value.bits) << 16));
  } else if constexpr (kIs16BitFloat<To>) {
    return To{static_cast<unsigned short>(convert_pair<To>(float(value), 0))};
  } else if constexpr (kSame<To, float> || kSame<To, double> || kSame<To, bool>) {
    return To(value);
  } else {
    return saturate<To>(value);
  }
}

template <int kBytes>
struct alignas(kBytes) Words {
  unsigned word[kBytes / 4];
};
template <>
struct Words<2> {
  unsigned short word[1];
};
template <>
struct Words<1> {
  unsigned char word[1];
};

// Holds whole words until a lane is asked for, so that a load need not end before the next starts.
template <class T, int kLanes>
struct Fragment {
  using Storage = Words<sizeof(T) * kLanes>;
  Storage storage;

  __device__ T get(int lane) const {
    T value;
    memcpy(&value, reinterpret_cast<const char*>(&storage) + lane * sizeof(T), sizeof(T));
    return value;
  }

  __device__ void set(int lane, T value) {
    memcpy(reinterpret_cast<char*>(&storage) + lane * sizeof(T), &value, sizeof(T));
  }

  template <class Real>
  __device__ void assign(const Real (&values)[kLanes]) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if constexpr (kIs16BitFloat<T> && kLanes > 1 && !kSame<T, Real>) {
        if (lane % 2) storage.word[lane / 2] = convert_pair<T>(values[lane - 1], values[lane]);
      } else {
        set(lane, convert<T>(values[lane]));
      }
    }
  }

  // Lanes `from` to `to` lie `step` apart. If `kPacked`, the step is 1 and lane 0 is aligned.
  template <bool kPacked>
  __device__ void load(const T* first, Index step, int from, int to) {
    if (kPacked && from <= 0 && to >= kLanes) {
      storage = *reinterpret_cast<const Storage*>(first);
      return;
    }
    storage = {};
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane >= from && lane < to) set(lane, first[kPacked ? lane : lane * step]);
    }
  }

  template <bool kPacked>
  __device__ void store(T* first, Index step, int from, int to) const {
    if (kPacked && from <= 0 && to >= kLanes) {
      *reinterpret_cast<Storage*>(first) = storage;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane >= from && lane < to) first[kPacked ? lane : lane * step] = get(lane);
    }
  }
};
