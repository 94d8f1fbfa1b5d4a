// What generated kernels call. It includes no header, so compiling takes NVRTC alone.
typedef long long i64;
typedef unsigned long long u64;

// Of numbers that are not negative. A flat loop never divides, and a 64-bit division is a long routine.
__device__ inline i64 quotient(i64 a, i64 b) {
    if (a < b) return 0;
    return ((u64)a >> 32) ? (i64)((u64)a / (u64)b) : (i64)((unsigned)a / (unsigned)b);
}

// C leaves the conversion of NaN and of values out of range undefined.
__device__ inline i64 saturated(double x) {
    if (x != x) return 0;
    if (x >= 9223372036854775808.0) return 9223372036854775807LL;
    if (x <= -9223372036854775808.0) return -9223372036854775807LL - 1;
    return (i64)x;
}

// Halves are their bits in memory and floats in registers. Both conversions to them round to nearest even.
__device__ inline float from_bfloat16(unsigned short bits) { return __uint_as_float((unsigned)bits << 16); }

__device__ inline unsigned short to_bfloat16(float x) {
    unsigned bits = __float_as_uint(x);
    if (x != x) return (unsigned short)((bits >> 16) | 0x40u);
    return (unsigned short)((bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

__device__ inline float from_float16(unsigned short bits) {
    unsigned sign = (unsigned)(bits & 0x8000u) << 16, rest = (unsigned)(bits & 0x7fffu);
    if (rest >= 0x7c00u) return __uint_as_float(sign | 0x7f800000u | (rest << 13));
    if (rest >= 0x400u) return __uint_as_float(sign | ((rest << 13) + 0x38000000u));
    return __uint_as_float(sign | __float_as_uint((float)rest * __uint_as_float(0x33800000u)));  // times 2^-24
}

__device__ inline unsigned short to_float16(float x) {
    unsigned sign = (__float_as_uint(x) >> 16) & 0x8000u, size = __float_as_uint(x) & 0x7fffffffu, rest;
    if (size > 0x7f800000u) rest = 0x7e00u;
    else if (size >= 0x47800000u) rest = 0x7c00u;
    else if (size >= 0x38800000u) rest = (size - 0x38000000u + 0xfffu + ((size >> 13) & 1u)) >> 13;
    else rest = __float_as_uint(__uint_as_float(size) + 0.5f) - 0x3f000000u;  // beside 0.5, a step is 2^-24
    return (unsigned short)(sign | rest);
}
