// What generated kernels call. It includes no header, so compiling takes NVRTC alone.
typedef long long i64;
typedef unsigned long long u64;

// An address with its top bit set is indirect: a word of the header from bit 44 on, and below that an offset from it.
template <class T> __device__ inline T* located(const i64* header, T* address) {
    i64 word = (i64)address;
    if (word < 0) address = (T*)(__ldg(header + ((word >> 44) & 0x7ffff)) + (word & 0xfffffffffffLL));
    __builtin_assume(__isGlobal(address));
    return address;
}

// What a kernel never writes may be loaded ahead of its stores.
template <class T> __device__ inline T load(T* address) { return *address; }
template <class T> __device__ inline T load(const T* address) { return __ldg(address); }
__device__ inline bool load(const bool* address) { return __ldg((const unsigned char*)address); }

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

#ifdef __CUDA_ARCH__  // the tests, which run all this on a CPU, have their own
__device__ inline float from_float16(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

__device__ inline unsigned short to_float16(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif
