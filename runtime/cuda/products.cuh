
// ---- One tile of a matrix product, by one block of 256 threads. ----
// Each entry is a chain of fused multiply-adds over ascending terms, begun anew every 256 terms, as on the CPU.
// So the shape of the tile changes no bit.

template <class T> struct alignas(16) Quad { T at[4]; };

// One operand's part in a tile: LINES rows of the left one or columns of the right one, and DEPTH terms at a time.
// A thread multiplies OWN of the lines. It reads them from shared memory a quad at a time, which is 4 of its lines, or
// if it has fewer, several terms of them. With BY_TERM, neighbouring threads fetch neighbouring terms, else lines.
template <int LINES_, int OWN_, int DEPTH, bool BY_TERM_> struct Side {
    static constexpr int LINES = LINES_, OWN = OWN_, THREADS = LINES / OWN, FETCHES = LINES * DEPTH / 256;
    static constexpr int QUAD_TERMS = OWN < 4 ? 4 / OWN : 1, QUAD_LINES = 4 / QUAD_TERMS;
    static constexpr int PITCH = LINES / QUAD_LINES + 1, QUADS = DEPTH / QUAD_TERMS * PITCH;
    static constexpr int FAST = BY_TERM_ ? DEPTH : LINES;
    static constexpr bool BY_TERM = BY_TERM_;
};

template <class S> __device__ inline int fetched_line(int turn) {
    return S::BY_TERM ? threadIdx.x / S::FAST + turn * (256 / S::FAST) : threadIdx.x % S::FAST;
}

template <class S> __device__ inline int fetched_term(int turn) {
    return S::BY_TERM ? threadIdx.x % S::FAST : threadIdx.x / S::FAST + turn * (256 / S::FAST);
}

// The line within the tile of a thread's own line.
template <class S> __device__ inline int own_line(int thread, int own) {
    return (own / S::QUAD_LINES * S::THREADS + thread) * S::QUAD_LINES + own % S::QUAD_LINES;
}

// Past the last line, that line stands in.
template <class S, class I, class Offset>
__device__ inline void find_lines(I (&starts)[S::FETCHES], I first, I count, Offset of_line) {
#pragma unroll
    for (int turn = 0; turn < S::FETCHES; turn++) {
        I line = first + fetched_line<S>(turn);
        starts[turn] = of_line(line < count ? line : count - 1);
    }
}

// Nothing here uses the values, so the loads are under way while the terms before them are multiplied.
template <class S, class T, class I, class Offset, class Element>
__device__ inline void fetch(
    T (&values)[S::FETCHES], I (&starts)[S::FETCHES], I first, I stop, Offset of_term, Element element
) {
#pragma unroll
    for (int turn = 0; turn < S::FETCHES; turn++) {
        I term = first + fetched_term<S>(turn), along = of_term(term < stop ? term : stop - 1);
        values[turn] = element(starts[turn] + along);
    }
}

template <class S, class T, class I>
__device__ inline void stash(Quad<T>* quads, T (&values)[S::FETCHES], I terms, T filler) {
#pragma unroll
    for (int turn = 0; turn < S::FETCHES; turn++) {
        int line = fetched_line<S>(turn), term = fetched_term<S>(turn);
        Quad<T>& quad = quads[term / S::QUAD_TERMS * S::PITCH + line / S::QUAD_LINES];
        quad.at[line % S::QUAD_LINES * S::QUAD_TERMS + term % S::QUAD_TERMS] = term < terms ? values[turn] : filler;
    }
}

// Four terms, from `first` on, of a thread's own lines.
template <class S, class T>
__device__ inline void read_four(T (&values)[4][S::OWN], const Quad<T>* quads, int first, int thread) {
#pragma unroll
    for (int term = 0; term < 4; term += S::QUAD_TERMS) {
#pragma unroll
        for (int own = 0; own < S::OWN; own += S::QUAD_LINES) {
            Quad<T> quad = quads[(first + term) / S::QUAD_TERMS * S::PITCH + own / S::QUAD_LINES * S::THREADS + thread];
#pragma unroll
            for (int at = 0; at < 4; at++) values[term + at % S::QUAD_TERMS][own + at / S::QUAD_TERMS] = quad.at[at];
        }
    }
}

__device__ inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// The terms from `first` up to `stop`, of which there is one at least, and with ONE_CHAIN 256 at most. An element of
// an operand lies at the sum of its line's offset and its term's. `finish(row, column, total)` gets each entry.
template <class T, class I, class X, class Y, int DEPTH, bool ONE_CHAIN, class A, class B, class C, class D, class E,
          class F, class Finish>
__device__ inline void multiply_tile(
    I top, I rows, I left, I columns, I first, I stop,
    A x_row, B x_term, C x_element, D y_column, E y_term, F y_element, Finish finish
) {
    __shared__ union {
        struct { Quad<T> x[X::QUADS], y[Y::QUADS]; } stages[2];  // one is filled while the other is read
        T results[X::LINES][Y::LINES + 4];
    } shared;
    // Lanes 1 apart read one quad of y and lanes 2 apart one quad of x, which halves the turns at shared memory.
    const int down = threadIdx.x % 2 + threadIdx.x / (2 * Y::THREADS) * 2, across = threadIdx.x / 2 % Y::THREADS;
    I x_starts[X::FETCHES], y_starts[Y::FETCHES];
    T x_next[X::FETCHES], y_next[Y::FETCHES], totals[X::OWN][Y::OWN];
    find_lines<X>(x_starts, top, rows, x_row);
    find_lines<Y>(y_starts, left, columns, y_column);
    auto fetch_both = [&](I from) {
        fetch<X>(x_next, x_starts, from, stop, x_term, x_element);
        fetch<Y>(y_next, y_starts, from, stop, y_term, y_element);
    };
    fetch_both(first);
    int stage = 0;
    I term = first;
    do {
        const bool is_first = term == first;
        T sums[X::OWN][Y::OWN] = {};
        do {
            stash<X>(shared.stages[stage].x, x_next, stop - term, (T)-0.0);  // a product of -0.0 changes no sum
            stash<Y>(shared.stages[stage].y, y_next, stop - term, (T)0.0);
            __syncthreads();
            term += DEPTH;
            if (term < stop) fetch_both(term);
            const bool is_idle = X::OWN == 1 && top + down >= rows;  // which leaves shared memory to the others
#pragma unroll
            for (int four = 0; four < DEPTH; four += 4) {
                if (is_idle) break;
                T x[4][X::OWN], y[4][Y::OWN];
                read_four<X>(x, shared.stages[stage].x, four, down);
                read_four<Y>(y, shared.stages[stage].y, four, across);
#pragma unroll
                for (int at = 0; at < 4 * X::OWN * Y::OWN; at++) {
                    const int t = at / (X::OWN * Y::OWN), i = at / Y::OWN % X::OWN, j = at % Y::OWN;
                    sums[i][j] = multiply_add(x[t][i], y[t][j], sums[i][j]);
                }
            }
            stage ^= 1;
        } while (term < stop && term % 256);
#pragma unroll
        for (int at = 0; at < X::OWN * Y::OWN; at++) {
            const int i = at / Y::OWN, j = at % Y::OWN;
            totals[i][j] = is_first ? sums[i][j] : totals[i][j] + sums[i][j];
        }
    } while (!ONE_CHAIN && term < stop);

    // By way of shared memory, so that neighbouring threads finish neighbouring entries, in a short loop.
    __syncthreads();
#pragma unroll
    for (int at = 0; at < X::OWN * Y::OWN; at++) {
        const int i = at / Y::OWN, j = at % Y::OWN;
        shared.results[own_line<X>(down, i)][own_line<Y>(across, j)] = totals[i][j];
    }
    __syncthreads();
#pragma unroll 4
    for (int turn = 0; turn < X::OWN * Y::OWN; turn++) {
        const int row = threadIdx.x / Y::LINES + turn * (256 / Y::LINES), column = threadIdx.x % Y::LINES;
        if (top + row < rows && left + column < columns) finish(top + row, left + column, shared.results[row][column]);
    }
}
