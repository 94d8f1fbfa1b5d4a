// What CUDA gives a kernel, for a host compiler. It includes nothing, so that compiling is quick.
#define __global__
#define __device__ static
#define __shared__ static
#define __launch_bounds__(threads)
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
double asinh(double), acosh(double), atanh(double), erf(double), log10(double);
double atan2(double, double), pow(double, double), fmod(double, double);
}

static inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long amount) {
    return (*address += amount) - amount;
}
