// The fast Fourier transform of a few complex numbers, all in one thread's registers.
#pragma once

struct __align__(8) Complex {
  float re, im;
  __device__ Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  __device__ Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  __device__ float energy() const { return re * re + im * im; }

  // Rotated by k n-ths of a circle. Both are known once the loops are unrolled, so this is cheap.
  __device__ __forceinline__ Complex turned(int k, int n) const {
    if (k == 0) return *this;
    if (4 * k == n) return {-im, re};
    if (4 * k == -n) return {im, -re};
    const float c = cospif(2.f * k / n), s = sinpif(2.f * k / n);
    return {re * c - im * s, re * s + im * c};
  }
};

// z[k] becomes the sum of every z[j], turned by SIGN j k N-ths of a circle. A SIGN of 1 undoes one
// of -1, but for a factor of N. An even N is two transforms of half the length.
template <int SIGN, int N>
__device__ __forceinline__ void fft(Complex (&z)[N]) {
  if constexpr (N % 2 == 0) {
    Complex even[N / 2], odd[N / 2];
#pragma unroll
    for (int j = 0; j < N / 2; ++j) even[j] = z[2 * j], odd[j] = z[2 * j + 1];
    fft<SIGN>(even), fft<SIGN>(odd);
#pragma unroll
    for (int k = 0; k < N / 2; ++k) {
      const Complex term = odd[k].turned(SIGN * k, N);
      z[k] = even[k] + term, z[k + N / 2] = even[k] - term;
    }
  } else {
    Complex sums[N];
#pragma unroll
    for (int k = 0; k < N; ++k) {
      sums[k] = z[0];
#pragma unroll
      for (int j = 1; j < N; ++j) sums[k] = sums[k] + z[j].turned(SIGN * j * k % N, N);
    }
#pragma unroll
    for (int k = 0; k < N; ++k) z[k] = sums[k];
  }
}
