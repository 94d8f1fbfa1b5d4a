// Runs a grid on one core. Blocks go last first and threads in a scrambled order, so that a kernel which relies
// on either order gives a wrong answer. In a kernel with barriers, each thread is a coroutine.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

namespace {
const int THREADS = 256, STACK = 1 << 18;
char stacks[THREADS][STACK];
ucontext_t starts[THREADS];
jmp_buf scheduler, paused[THREADS];
bool is_begun[THREADS];
int running, waiting;
void (*kernel)(const void*);
const void* arguments;

void pause() {
    if (!_setjmp(paused[running])) _longjmp(scheduler, 1);
}

void thread() {
    for (;;) {
        kernel(arguments);
        pause();
    }
}

void resume() {
    if (_setjmp(scheduler)) return;
    if (is_begun[running]) _longjmp(paused[running], 1);
    is_begun[running] = true;
    ucontext_t* start = &starts[running];
    getcontext(start);
    start->uc_stack.ss_sp = stacks[running];
    start->uc_stack.ss_size = STACK;
    makecontext(start, thread, 0);
    setcontext(start);
}
}  // namespace

extern "C" {
struct Position { unsigned x; } threadIdx, blockIdx;

void __syncthreads() {
    waiting++;
    pause();
}

// Gives 1 if only some threads of a block came to a barrier.
int emulate(void (*entry)(const void*), const void* given, long long blocks, int has_barriers) {
    kernel = entry, arguments = given;
    while (blocks--) {
        blockIdx.x = blocks;
        do {
            waiting = 0;
            for (int turn = 0; turn < THREADS; turn++) {
                threadIdx.x = running = (turn * 167 + 13) % THREADS;
                has_barriers ? resume() : entry(given);
            }
            if (waiting % THREADS) {
                for (bool& begun : is_begun) begun = false;
                return 1;
            }
        } while (waiting);
    }
    return 0;
}
}
