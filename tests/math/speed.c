// Times each function beside glibc's libmvec and SLEEF's 1 ULP and 3.5 ULP forms, on AVX2, with
// ordinary arguments in the first-level cache. Prints our speed over each of theirs.

#include "functions.h"
#include <immintrin.h>
#include <math.h>
#include <sleef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { COUNT = 1024, TURNS = 300, PEERS = 3 };

typedef void Loop(const void *a, const void *b, void *out, long count);

// SLEEF has only a 1 ULP form of these.
#define Sleef_expf8_u35avx2 Sleef_expf8_u10avx2
#define Sleef_expd4_u35avx2 Sleef_expd4_u10avx2
#define Sleef_expm1f8_u35avx2 Sleef_expm1f8_u10avx2
#define Sleef_expm1d4_u35avx2 Sleef_expm1d4_u10avx2
#define Sleef_log10f8_u35avx2 Sleef_log10f8_u10avx2
#define Sleef_log10d4_u35avx2 Sleef_log10d4_u10avx2
#define Sleef_log1pf8_u35avx2 Sleef_log1pf8_u10avx2
#define Sleef_log1pd4_u35avx2 Sleef_log1pd4_u10avx2
#define Sleef_powf8_u35avx2 Sleef_powf8_u10avx2
#define Sleef_powd4_u35avx2 Sleef_powd4_u10avx2
#define Sleef_erff8_u35avx2 Sleef_erff8_u10avx2
#define Sleef_erfd4_u35avx2 Sleef_erfd4_u10avx2

#define LOOP(name, Vector, lanes, call)                                                            \
    static void name(const void *first, const void *second, void *results, long count) {           \
        const Vector *a = first, *b = second;                                                      \
        for (long i = 0; i < count / lanes; i++)                                                   \
            ((Vector *)results)[i] = call;                                                         \
        (void)b;                                                                                   \
    }
#define LOOPS(name, v, ...)                                                                        \
    LOOP(name##_glibc32, __m256, 8, _ZGVdN8##v##_##name##f(__VA_ARGS__))                           \
    LOOP(name##_glibc64, __m256d, 4, _ZGVdN4##v##_##name(__VA_ARGS__))                             \
    LOOP(name##_close32, __m256, 8, Sleef_##name##f8_u10avx2(__VA_ARGS__))                         \
    LOOP(name##_close64, __m256d, 4, Sleef_##name##d4_u10avx2(__VA_ARGS__))                        \
    LOOP(name##_loose32, __m256, 8, Sleef_##name##f8_u35avx2(__VA_ARGS__))                         \
    LOOP(name##_loose64, __m256d, 4, Sleef_##name##d4_u35avx2(__VA_ARGS__))
#define ONE(name)                                                                                  \
    __m256 _ZGVdN8v_##name##f(__m256);                                                             \
    __m256d _ZGVdN4v_##name(__m256d);                                                              \
    LOOPS(name, v, a[i])
#define TWO(name)                                                                                  \
    __m256 _ZGVdN8vv_##name##f(__m256, __m256);                                                    \
    __m256d _ZGVdN4vv_##name(__m256d, __m256d);                                                    \
    LOOPS(name, vv, a[i], b[i])
UNARY(ONE)
BINARY(TWO)

typedef struct {
    const char *name;
    int bits;
    Loop *loops[1 + PEERS];
} Row;

#define ROW(name, bits)                                                                            \
    {#name, bits, {(Loop *)name##_f##bits, name##_glibc##bits, name##_close##bits, name##_loose##bits}},
#define ROWS(name) ROW(name, 32) ROW(name, 64)
static const Row rows[] = {UNARY(ROWS) BINARY(ROWS)};

static _Alignas(64) union { float narrow[COUNT]; double wide[COUNT]; } a, b, out;

static void fill(const Row *row) {
    int is_positive = !strncmp(row->name, "log", 3) || !strcmp(row->name, "pow");
    int is_unit = !strcmp(row->name, "asin") || !strcmp(row->name, "acos");
    for (int i = 0; i < COUNT; i++) {
        double x = is_positive ? 0.01 + 20 * drand48() : (2 * drand48() - 1) * (is_unit ? 1 : 5);
        double y = 10 * drand48() - 5;
        if (row->bits == 32)
            a.narrow[i] = x, b.narrow[i] = y;
        else
            a.wide[i] = x, b.wide[i] = y;
    }
}

static double seconds(Loop *loop) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int repeat = 0; repeat < 10; repeat++)
        loop(&a, &b, &out, COUNT);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) * 1e-9;
}

int main(void) {
    size_t count = sizeof rows / sizeof *rows;
    double logs[PEERS] = {0};
    printf("speed over  libmvec  SLEEF 1  SLEEF 3.5\n");
    for (const Row *row = rows; row < rows + count; row++) {
        double best[1 + PEERS] = {INFINITY, INFINITY, INFINITY, INFINITY};
        fill(row);
        for (int turn = 0; turn < TURNS; turn++)
            for (int side = 0; side <= PEERS; side++)
                best[side] = fmin(best[side], seconds(row->loops[side]));
        printf("%-6s f%d", row->name, row->bits);
        for (int peer = 0; peer < PEERS; peer++) {
            printf(" %8.2f", best[1 + peer] / best[0]);
            logs[peer] += log(best[1 + peer] / best[0]) / count;
        }
        printf("\n");
    }
    printf("mean       %8.2f %8.2f %8.2f\n", exp(logs[0]), exp(logs[1]), exp(logs[2]));
}
