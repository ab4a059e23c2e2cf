// Copies boxes of an 8-bit image into the form in which the integer tile reads them.
#pragma once

#include "tiles/convolution/image.h"
#include "tiles/integers/pack_integers.h"

namespace primlib {

// `from` has `channels` in each group. Each value of `to`, a scratch image, is one step of levels:
// the values plus `shift`, and zeros to fill a group's last step. Up to a vector after
// its end is overwritten. Several groups come with all their steps.
void copy_levels(const Image& from, const Image& to, const PixelBox& box, int64_t channels,
                 Range groups, Range steps, int32_t shift);

}  // namespace primlib
