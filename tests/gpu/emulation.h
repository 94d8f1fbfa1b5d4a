// What CUDA gives a kernel, for a host compiler. It includes nothing, so that compiling is quick.
#define __global__
#define __device__ static
#define __shared__ static
#define __launch_bounds__(...)
#define __builtin_assume(fact)
#define __ldg(address) (*(address))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))

extern "C" {
struct Position { unsigned x; };
extern Position threadIdx, blockIdx;
void __syncthreads();

#define BOTH(name) double name(double); float name##f(float);
BOTH(sqrt) BOTH(fabs) BOTH(floor) BOTH(ceil) BOTH(trunc) BOTH(rint)
double copysign(double, double), fma(double, double, double);
float copysignf(float, float), fmaf(float, float, float);
double sin(double), cos(double), tan(double), asin(double), acos(double), atan(double), sinh(double), cosh(double);
double asinh(double), acosh(double), atanh(double), erf(double), erfc(double), log10(double);
double exp(double), log(double), log2(double), log1p(double), tanh(double);
double atan2(double, double), pow(double, double), fmod(double, double);
}

// One instruction each on a GPU.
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
