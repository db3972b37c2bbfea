// Step: with few channels and few filters, any tile of a matrix product is mostly zeros. So this is
// the direct kernel again, but a thread has a column of outputs, which share what it loads.
#include <cuda_fp16.h>

#include "conv2d/shape.cuh"

#ifndef ELEMENT  // the launcher's choice
#define ELEMENT float
#define SIZES 3, 1, 4
#endif
using Element = ELEMENT;
constexpr int CHOICES[] = {SIZES};
constexpr int R = CHOICES[0], STRIDE = CHOICES[1], FILTERS = CHOICES[2], DOWN = 8;
constexpr int UNDER = (DOWN - 1) * STRIDE + R;  // the rows of x that a thread's outputs see

extern "C" __global__ void thread_tile(const Element* __restrict__ x, const Element* __restrict__ w,
                                       Element* __restrict__ out, Shape shape) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, groups = shape.k / FILTERS;
  const unsigned down = (shape.p - 1) / DOWN + 1, strip = i / groups / shape.q;
  const int image = strip / down, p0 = strip % down * DOWN, q = i / groups % shape.q;
  const int filter0 = i % groups * FILTERS;
  if (image >= shape.n) return;
  Window corner;
  corner.image = image;
  corner.top = p0 * STRIDE - shape.padding, corner.left = q * STRIDE - shape.padding;

  float acc[DOWN][FILTERS] = {};
  for (Tap tap; tap.row == 0; tap.advance(shape, 1)) {  // the taps under this one go with it
    float column[UNDER];
#pragma unroll
    for (int r = 0; r < UNDER; ++r) {
      const Window at = corner.moved(r, 0);
      column[r] = at.has(shape, tap) ? float(x[at.index(shape, tap)]) : 0;
    }
#pragma unroll
    for (int r = 0; r < R; ++r)
#pragma unroll
      for (int f = 0; f < FILTERS; ++f) {
        const int row = (filter0 + f) * R + r;
        const float weight = w[(row * shape.s + tap.col) * shape.c + tap.channel];
#pragma unroll
        for (int p = 0; p < DOWN; ++p) acc[p][f] += column[p * STRIDE + r] * weight;
      }
  }
#pragma unroll
  for (int p = 0; p < DOWN; ++p)
#pragma unroll
    for (int f = 0; f < FILTERS; ++f)
      if (p0 + p < shape.p)
        out[((image * shape.p + p0 + p) * shape.q + q) * shape.k + filter0 + f] = acc[p][f];
}
