// One pass of a pooling, forward or backward. Its buffers are the tensor that it writes, the one
// that it reads, and the numbers of the taps that go with each. primlib/cpu/pooling.py plans it.
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/pooling/window_sweep.h"
#include "tiles/prefetch.h"

namespace primlib {
namespace {

using window::Band, window::Operator, window::Tensors;

class Pooling : public Kernel {
 public:
  explicit Pooling(const Plan& plan)
      : tables_(plan),
        operator_(static_cast<Operator>(plan["operator"].integer())),
        planes_(plan["planes"].integer()),
        group_(plan["group"].integer()),
        bands_(tables_.bands(group_)),
        last_bands_(tables_.bands(planes_ % group_)),
        read_plane_(tables_.depth.read_size * tables_.depth.pitch),
        written_plane_(tables_.depth.written_size * tables_.height.written_size *
                       tables_.width.written_size * tables_.inner),
        padded_channels_(plan["padded_channels"].integer()),
        lead_(plan["lead"].real()),
        nanoseconds_(plan["nanoseconds"].real()) {
    types_.to_type = data_type(plan["to_dtype"]);
    types_.from_type = data_type(plan["from_dtype"]);
    types_.number_type = data_type(plan["number_dtype"]);
    types_.number_span = plan["number_span"].integer();
    types_.block = tables_.inner;
    sweep_ = sweep_for(operator_, plan["is_long"].flag(), types_.from_type, tables_);
  }

  void run(void* const* buffers) const override {
    const int64_t each = bands_.size(), groups = planes_ / group_;
    const int64_t tasks = groups * each + last_bands_.size();
    const double bytes = planes_ * (read_plane_ * size_of(types_.from_type) +
                                    written_plane_ * size_of(types_.to_type));
    parallel_relay(tasks, nanoseconds_ / tasks, bytes / tasks, [&](int64_t task, int64_t end) {
      for (int64_t group = std::min(task / each, groups); task < end; ++group) {
        const std::span<const Band> bands = group < groups ? bands_ : last_bands_;
        const int64_t first = task - group * each;
        const int64_t count = std::min<int64_t>(end - task, bands.size() - first);
        const Tensors tensors = from_plane(group * group_, buffers);
        if (lead_ == 0) sweep_(tensors, bands.subspan(first, count));
        for (int64_t band = first; lead_ != 0 && band < first + count; ++band) {
          fetch(tensors, band);
          sweep_(tensors, bands.subspan(band, 1));
        }
        task += count;
      }
    });
  }

 private:
  Tensors from_plane(int64_t plane, void* const* buffers) const {
    const auto moved = [&](int buffer, DataType type, int64_t values) {
      return static_cast<char*>(advance(buffers[buffer], type, plane * values));
    };
    Tensors tensors = types_;
    tensors.to = moved(0, types_.to_type, written_plane_);
    tensors.from = moved(1, types_.from_type, read_plane_);
    tensors.to_numbers = moved(2, types_.number_type, written_plane_);
    tensors.from_numbers = moved(3, types_.number_type, read_plane_);
    tensors.readable = (planes_ - plane) * read_plane_;
    if (padded_channels_ && (plane + 1) % divide_up(padded_channels_, tensors.block) == 0) {
      tensors.channels = padded_channels_ % tensors.block;
    }
    return tensors;
  }

  // The CPU cannot follow short rows that are read side by side. Bands go through the tensors at
  // about an even pace, so each fetches an even share of them, `lead_` planes ahead.
  PRIMLIB_INLINE void fetch(const Tensors& tensors, int64_t band) const {
    const double share = double(group_) / bands_.size(), start = band * share + lead_;
    const auto of = [&](const char* tensor, DataType type,
                        int64_t plane) __attribute__((always_inline)) {
      const double bytes = plane * size_of(type);
      for (int64_t at = start * bytes, end = (start + share) * bytes; at < end; at += kLineBytes) {
        __builtin_prefetch(tensor + at, 0, 2);
      }
    };
    of(tensors.from, tensors.from_type, read_plane_);
    of(tensors.to, tensors.to_type, written_plane_);
    if (operator_ >= Operator::merged_max) {
      of(tensors.from_numbers, tensors.number_type, read_plane_);
    } else if (operator_ == Operator::numbered_max) {
      of(tensors.to_numbers, tensors.number_type, written_plane_);
    }
  }

  window::Tables tables_;
  Operator operator_;
  int64_t planes_, group_;  // Bands may take their rows from a group of planes.
  std::vector<Band> bands_, last_bands_;
  int64_t read_plane_, written_plane_, padded_channels_;
  double lead_, nanoseconds_;
  Tensors types_{};
  window::Sweep sweep_;
};

PRIMLIB_KERNEL(Pooling);

}  // namespace
}  // namespace primlib
