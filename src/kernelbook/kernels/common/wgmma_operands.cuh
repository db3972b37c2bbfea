// Inline PTX has no arrays, so a wgmma must spell out its accumulators: N / 2 registers, once in
// the instruction's text and once as operands. The other operands are numbered after them.
#pragma once

#define NAMES_8 "%0, %1, %2, %3"
#define NAMES_16 NAMES_8 ", %4, %5, %6, %7"
#define NAMES_24 NAMES_16 ", %8, %9, %10, %11"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_40 NAMES_32 ", %16, %17, %18, %19"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_80 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_96 NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_104 NAMES_96 ", %48, %49, %50, %51"
#define NAMES_112 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NAMES_128 NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_136 NAMES_128 ", %64, %65, %66, %67"
#define NAMES_144 NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define NAMES_152 NAMES_144 ", %72, %73, %74, %75"
#define NAMES_160 NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_176 NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NAMES_192 NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_208 NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NAMES_224 NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_240 NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NAMES_256 NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define ACC_4(R, i) R(acc[i]), R(acc[i + 1]), R(acc[i + 2]), R(acc[i + 3])
#define ACC_8(R, i) ACC_4(R, i), ACC_4(R, i + 4)
#define ACC_OF_8(R) ACC_4(R, 0)
#define ACC_OF_16(R) ACC_8(R, 0)
#define ACC_OF_24(R) ACC_OF_16(R), ACC_4(R, 8)
#define ACC_OF_32(R) ACC_OF_16(R), ACC_8(R, 8)
#define ACC_OF_40(R) ACC_OF_32(R), ACC_4(R, 16)
#define ACC_OF_48(R) ACC_OF_32(R), ACC_8(R, 16)
#define ACC_OF_64(R) ACC_OF_48(R), ACC_8(R, 24)
#define ACC_OF_80(R) ACC_OF_64(R), ACC_8(R, 32)
#define ACC_OF_96(R) ACC_OF_80(R), ACC_8(R, 40)
#define ACC_OF_104(R) ACC_OF_96(R), ACC_4(R, 48)
#define ACC_OF_112(R) ACC_OF_96(R), ACC_8(R, 48)
#define ACC_OF_128(R) ACC_OF_112(R), ACC_8(R, 56)
#define ACC_OF_136(R) ACC_OF_128(R), ACC_4(R, 64)
#define ACC_OF_144(R) ACC_OF_128(R), ACC_8(R, 64)
#define ACC_OF_152(R) ACC_OF_144(R), ACC_4(R, 72)
#define ACC_OF_160(R) ACC_OF_144(R), ACC_8(R, 72)
#define ACC_OF_176(R) ACC_OF_160(R), ACC_8(R, 80)
#define ACC_OF_192(R) ACC_OF_176(R), ACC_8(R, 88)
#define ACC_OF_208(R) ACC_OF_192(R), ACC_8(R, 96)
#define ACC_OF_224(R) ACC_OF_208(R), ACC_8(R, 104)
#define ACC_OF_240(R) ACC_OF_224(R), ACC_8(R, 112)
#define ACC_OF_256(R) ACC_OF_240(R), ACC_8(R, 120)

// The two forms of the instruction. The options are the signs of A and of B and, for 16-bit types,
// whether each is transposed.
#define A_IN_SHARED(WIDTH, ADD, B, TB, A, TA, _, __, TYPES, OPTIONS, R)                        \
  if constexpr (N == WIDTH)                                                                    \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0;\n"                            \
               "wgmma.mma_async.sync.aligned.m64n" #WIDTH TYPES " {" NAMES_##WIDTH "}, %" #A   \
               ", %" #B ", add" OPTIONS(", %" #TA ", %" #TB) "; }"                             \
               : ACC_OF_##WIDTH(R)                                                             \
               : "r"(add), "l"(b), "n"(+!K_MAJOR), "l"(a), "n"(+!A_K_MAJOR) : "memory");
#define A_IN_REGISTERS(WIDTH, ADD, B, TB, A0, A1, A2, A3, TYPES, OPTIONS, R)                   \
  if constexpr (N == WIDTH)                                                                    \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0;\n"                            \
               "wgmma.mma_async.sync.aligned.m64n" #WIDTH TYPES " {" NAMES_##WIDTH "}, {%" #A0 \
               ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", add" OPTIONS(", %" #TB) "; }"        \
               : ACC_OF_##WIDTH(R)                                                             \
               : "r"(add), "l"(b), "n"(+!K_MAJOR), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])  \
               : "memory");
#define NO_OPTIONS(TRANSPOSED)
#define SIGNS(TRANSPOSED) ", 1, 1"
#define ALL_OPTIONS(TRANSPOSED) ", 1, 1" TRANSPOSED

// The instruction takes any multiple of 8 (for integers, of 16 beyond 24). These are spelled out.
template <int N>
constexpr bool has_form = N <= 256 && (N % 16 == 0 || N == 8 || N == 24 || N == 40 || N == 104 ||
                                       N == 136 || N == 152);

// One FORM for each N, with the numbers of the operands that follow its accumulators.
#define WGMMA(FORM, ...) {                                    \
  FORM(8, 4, 5, 6, 7, 8, 9, 10, __VA_ARGS__)                  \
  FORM(16, 8, 9, 10, 11, 12, 13, 14, __VA_ARGS__)             \
  FORM(24, 12, 13, 14, 15, 16, 17, 18, __VA_ARGS__)           \
  FORM(32, 16, 17, 18, 19, 20, 21, 22, __VA_ARGS__)           \
  FORM(40, 20, 21, 22, 23, 24, 25, 26, __VA_ARGS__)           \
  FORM(48, 24, 25, 26, 27, 28, 29, 30, __VA_ARGS__)           \
  FORM(64, 32, 33, 34, 35, 36, 37, 38, __VA_ARGS__)           \
  FORM(80, 40, 41, 42, 43, 44, 45, 46, __VA_ARGS__)           \
  FORM(96, 48, 49, 50, 51, 52, 53, 54, __VA_ARGS__)           \
  FORM(104, 52, 53, 54, 55, 56, 57, 58, __VA_ARGS__)          \
  FORM(112, 56, 57, 58, 59, 60, 61, 62, __VA_ARGS__)          \
  FORM(128, 64, 65, 66, 67, 68, 69, 70, __VA_ARGS__)          \
  FORM(136, 68, 69, 70, 71, 72, 73, 74, __VA_ARGS__)          \
  FORM(144, 72, 73, 74, 75, 76, 77, 78, __VA_ARGS__)          \
  FORM(152, 76, 77, 78, 79, 80, 81, 82, __VA_ARGS__)          \
  FORM(160, 80, 81, 82, 83, 84, 85, 86, __VA_ARGS__)          \
  FORM(176, 88, 89, 90, 91, 92, 93, 94, __VA_ARGS__)          \
  FORM(192, 96, 97, 98, 99, 100, 101, 102, __VA_ARGS__)       \
  FORM(208, 104, 105, 106, 107, 108, 109, 110, __VA_ARGS__)   \
  FORM(224, 112, 113, 114, 115, 116, 117, 118, __VA_ARGS__)   \
  FORM(240, 120, 121, 122, 123, 124, 125, 126, __VA_ARGS__)   \
  FORM(256, 128, 129, 130, 131, 132, 133, 134, __VA_ARGS__)   \
}
